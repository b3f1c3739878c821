"""`signoff eval`."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from signoff.cli import output
from signoff.cli.options import given_rules, load_app, location, options

if TYPE_CHECKING:
    from rich.console import RenderableType

    from signoff.evals import CaseResult, Report, Score


def _option(metavar: str, help: str, *flags: str, **limits: Any) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, show_default=False, **limits)


def evaluate(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A .toml or .json file of cases, or `shop`.")],
    k: Annotated[int, _option("N", "Run each case N times.", "-k", "--repeat", min=1)] = 1,
    only: Annotated[list[str] | None, _option("NAME", "Run only this case or tag. Repeatable.")] = None,
    preset: Annotated[str | None, _option("APID", "A stored preset in place of the file's.")] = None,
    level: Annotated[int | None, _option("N", "A level in place of the preset's.", min=0, max=4)] = None,
    live: Annotated[list[str] | None, _option("TOOL", "Really run this external tool. Repeatable.")] = None,
    jobs: Annotated[int, _option("N", "Run N attempts at once.", "-j", "--jobs", min=1, max=32)] = 1,
    report: Annotated[str | None, _option("PATH", "Save the report as JSON.")] = None,
    baseline: Annotated[str | None, _option("PATH", "Compare with this earlier report.")] = None,
    min_pass_rate: Annotated[float | None, _option("SHARE", "Fail below this, from 0 to 1.", min=0, max=1)] = None,
) -> None:
    """Run cases on scratch copies of the database, with scripted approvers, and score the agent.

    It exits with 1 if an attempt fails. With --baseline or --min-pass-rate, it does so only if a case got worse or
    the rate is missed.

    Examples:
      signoff eval shop -k 3 --report before.json
      signoff --app tools.py eval cases.toml --baseline before.json
    """
    from signoff import evals
    from signoff.evals.report import check_target

    suite = evals.load_suite(file)
    if report:
        check_target(report)  # now, and not after the tokens are spent
    load_app()
    with _terminated_like_ctrl_c():
        found = evals.evaluate(
            suite,
            location(),
            k=k,
            only=only or (),
            baseline=baseline,
            preset=preset,
            llm_level=level,
            live=live or (),
            jobs=jobs,
            on_case=_show_case,
            **_app_options(own_model=level is None),
        )
    output.emit(found, lambda: _summary(found))
    if report:
        found.save(report)
    if not found.passed(min_pass_rate):
        raise typer.Exit(output.Exit.ERROR)


def _app_options(*, own_model: bool) -> dict[str, Any]:
    """What the app's gate or pipeline was made with. Its `on_begin` is left out, since that is for its own database."""
    from signoff.pipeline.pipeline import AgentPipeline

    made = options.made
    if made is None:
        return {"rules": given_rules()}
    config = (made.gate if isinstance(made, AgentPipeline) else made).config
    return {
        "llm_client": made.runner.resolver.llm_client if own_model and isinstance(made, AgentPipeline) else None,
        "tools": config.tools.offered(),
        "rules": [*config.rules, *given_rules()],
        "ignore": config.ignore,
        "secrets": config.secrets.columns,
    }


@contextmanager
def _terminated_like_ctrl_c() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, so that a cancelled CI job still deletes its copies of the database."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _show_case(case: "CaseResult") -> None:
    from signoff.display.terminal import line

    failures = dict.fromkeys(failure for attempt in case.attempts for failure in attempt.failures)
    verdict = f"{'FAIL' if failures else 'pass'} {case.passes}/{len(case.attempts)}  {case.name}"
    output.say(line(verdict).plain, "red" if failures else "green")
    for failure in failures:
        output.say(line(f"          {failure}", limit=500).plain, "dim")


def _summary(report: "Report") -> "RenderableType":
    from rich.console import Group

    from signoff.display.terminal import line, money, table

    measures: dict[str, Callable[[Score], str]] = {
        "cases": lambda score: f"{score.cases} × {score.attempts // score.cases}",
        "pass rate": lambda score: f"{score.pass_rate:.1%}",
        "pass^k": lambda score: f"{score.pass_k:.1%}",
        "tokens": lambda score: "unknown" if score.tokens is None else f"{score.tokens:,}",
        "cost": lambda score: "unknown" if score.cost is None else money(score.cost, score.currency),
        "time": lambda score: f"{score.seconds:,.1f} s",
    }
    scores, notes = {"now": report.score}, []
    if errors := report.score.model_errors:
        notes.append(line(f"The model could not be called in {errors} of {report.score.attempts} attempts.", "yellow"))
    if changed := report.comparison:
        scores |= {"now, shared cases": changed.after} if changed.added else {}
        scores["baseline"] = changed.before
        lists = {"Worse": changed.worse, "Better": changed.better, "New": changed.added}
        notes += [line(f"{label}: {', '.join(names)}") for label, names in lists.items() if names]
        notes += [] if changed.worse else [line("No case is worse than in the baseline.")]
        notes += [line(f"Cases of the baseline that were not run: {len(changed.missing)}.")] if changed.missing else []
    labels = f" ({report.labels})" if report.labels else ""
    title = line(f"{report.suite}{labels} · preset {report.preset} · model {report.model}", "bold")
    rows = [[name, *map(show, scores.values())] for name, show in measures.items()]
    return Group("", title, table(["", *scores], rows), *notes)
