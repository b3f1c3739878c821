"""Running a suite."""

import os
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Any

from signoff.crm.managers.settings import AgentPresetManager
from signoff.errors import InvalidInputError, LLMInvocationError, MissingToolError
from signoff.evals.attempt import AttemptRunner
from signoff.evals.cases import Case
from signoff.evals.loading import Source, load_suite, require_known
from signoff.evals.report import Attempt, CaseResult, Report
from signoff.evals.scratch import run_setup, starting_point
from signoff.gate.approvals.rules import Rules
from signoff.gate.toolbox import Toolbox
from signoff.persistence.database import Location
from signoff.pipeline.pipeline import AgentPipeline
from signoff.presets import AgentPreset
from signoff.tools.tool import Tool

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

    from signoff.llm.levels import LLMConfig

_CASES_TO_GIVE_UP = 3


def evaluate(
    suite: Source,
    database: Location = None,
    *,
    k: int = 1,
    only: Collection[str] = (),
    baseline: Report | str | os.PathLike[str] | None = None,
    preset: AgentPreset | str | None = None,
    llm_level: int | None = None,
    llm_client: "BaseChatModel | LLMConfig | None" = None,
    tools: Iterable[Any] = (),
    rules: Rules = (),
    ignore: Iterable[str] = (),
    secrets: Iterable[str] = (),
    live: Collection[str] = (),
    jobs: int = 1,
    on_case: Callable[[CaseResult], object] | None = None,
) -> Report:
    """Run each case `k` times, each time on a scratch copy of the database, which itself is only read.

    Args:
        suite: A .toml or .json file, a dict of the same shape, or `"shop"`.
        only: The names or tags of the cases to run.
        baseline: An earlier report, or its file, to compare with.
        preset: A preset, or a stored one's apid, in place of the suite's.
        llm_level: A level in place of the preset's.
        llm_client: As for `AgentPipeline`.
        tools: As for `AgentPipeline`.
        rules: As for `Gate`.
        ignore: As for `Gate`.
        secrets: As for `Gate`.
        live: The external tools that really run. The others are stubbed.
        jobs: How many attempts run at once.
        on_case: Gets each case's result, in order, as soon as it is known.
    """
    for option, value in (("k", k), ("jobs", jobs)):
        if type(value) is not int or value < 1:
            raise InvalidInputError(f"{option} must be a whole number from 1 up, not {value!r}.")
    suite, started_at = load_suite(suite), datetime.now(UTC)
    only, live = ([names] if isinstance(names, str) else names for names in (only, live))
    cases = _chosen(suite.cases, only)
    earlier = baseline if isinstance(baseline, Report | None) else Report.load(baseline)
    if earlier:
        earlier.require_any([case.name for case in cases])
    with starting_point(database, suite.start) as start:
        pipeline = AgentPipeline(start, llm_client=llm_client, tools=tools, rules=rules, ignore=ignore, secrets=secrets)
        config = pipeline.gate.config
        chosen = _preset(pipeline, preset or suite.preset, llm_level)
        resolved = pipeline.agent(chosen).resolved  # this creates the tools' tables, which the setup may fill
        known = {tool.name: tool for tool in resolved.tools}
        known |= _external(config.tools, {*live, *suite.stubs, *(name for case in cases for name in case.stubs)})
        require_known("The suite", "tool", suite.stubs, known)
        require_known("`live`", "tool", live, known)
        run_setup(start, suite.setup, "The suite")
        runner = AttemptRunner(
            start=start,
            preset=chosen,
            tools=known,
            given_tools=config.tools.offered(),
            gate_options={"rules": config.rules, "ignore": config.ignore, "secrets": config.secrets.columns},
            stubs=suite.stubs,
            live=live,
            llm_client=llm_client,
        )
        for case in cases:
            runner.check_case(case)
        results: list[CaseResult] = []
        with closing(_attempts(runner, [case for case in cases for _ in range(k)], jobs)) as attempts:
            for case in cases:
                results.append(CaseResult(name=case.name, tags=case.tags, attempts=list(islice(attempts, k))))
                if on_case:
                    on_case(results[-1])
                _stop_if_unreachable(results)
    report = Report(
        suite=suite.name,
        labels=suite.labels,
        preset=chosen.apid,
        model=resolved.model.name,
        k=k,
        started_at=started_at,
        cases=results,
    )
    report.comparison = report.compare(earlier) if earlier else None
    return report


def _external(tools: Toolbox, names: Iterable[str]) -> dict[str, Tool]:
    """The external tools among these names. A follow-up may call one, whether or not the preset lists it."""
    found = []
    for name in names:
        with suppress(MissingToolError):
            found.append(tools.find_for_preset(name))
    return {tool.name: tool for tool in found if tool.effect == "external"}


def _stop_if_unreachable(results: list[CaseResult]) -> None:
    """Raise if the model never replied in the first cases, so that a wrong key or URL is not reported as a score."""
    if len(results) == _CASES_TO_GIVE_UP:
        attempts = [attempt for case in results for attempt in case.attempts]
        if all(attempt.status == "failed" and not attempt.passed and not attempt.calls for attempt in attempts):
            raise LLMInvocationError(
                f"The model gave no reply in the first {len(results)} cases, so the eval was stopped.",
                hint=attempts[-1].failures[0],
            )


def _chosen(cases: list[Case], only: Collection[str]) -> list[Case]:
    known = dict.fromkeys([*(tag for case in cases for tag in case.tags), *(case.name for case in cases)])
    require_known("`only`", "case or tag", only, known)
    return [case for case in cases if not only or {case.name, *case.tags}.intersection(only)]


def _preset(pipeline: AgentPipeline, preset: AgentPreset | str, llm_level: int | None) -> AgentPreset:
    if isinstance(preset, str):
        stored = AgentPresetManager(pipeline.database).get_agent_preset(preset)
        preset = stored or pipeline.agent(preset).preset  # `agent` raises an error that lists the stored presets
    settings = {name: getattr(preset, name) for name in AgentPreset.model_fields}
    return AgentPreset(**settings if llm_level is None else settings | {"llm_level": llm_level})


def _attempts(runner: AttemptRunner, cases: Sequence[Case], jobs: int) -> Generator[Attempt]:
    if jobs == 1:  # on this thread, so that Ctrl-C need not wait for the model
        yield from map(runner.attempt, cases)
        return
    with ThreadPoolExecutor(jobs) as pool:
        yield from pool.map(runner.attempt, cases)  # closing it cancels the attempts that have not begun
