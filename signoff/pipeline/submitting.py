"""Queueing a turn for the workers. It looks up no tool and no level, and imports no graph."""

from typing import TYPE_CHECKING

from signoff.identifiers import fingerprint
from signoff.persistence.database import Database
from signoff.pipeline.turn_input import check_text, thread_or_new
from signoff.presets import AgentPreset
from signoff.results import AgentPipelineResult
from signoff.runs.jobs import for_workers, prepare_queue
from signoff.runs.journal import lifecycle
from signoff.runs.journal.log import Run, RunLog
from signoff.runs.journal.views import result_of
from signoff.runs.requester import Requester
from signoff.runs.snapshots import Snapshot
from signoff.runs.stored_presets import StoredPresets, check_preset

if TYPE_CHECKING:
    from signoff.crm.managers.settings import AgentPresetManager


def submit(
    database: Database,
    preset: AgentPreset | str,
    text: str,
    thread_id: str | None,
    requester: Requester,
    *,
    manager: "AgentPresetManager | None" = None,
    max_tool_rounds: int | None = None,
    streamed: bool = False,
    input_key: str | None = None,
) -> AgentPipelineResult:
    """Add a `queued` run, whose job commits with it. A `streamed` run's worker sends its text as it comes."""
    server = for_workers(database)
    text, thread_id = check_text(text, thread_id), thread_or_new(thread_id)
    presets = StoredPresets(database, manager)
    _, stored = presets.find(preset if isinstance(preset, str) else check_preset(preset).apid)
    if isinstance(preset, str):
        preset = stored or presets.ready_made(preset)
    changes = {} if max_tool_rounds is None else {"max_tool_rounds": max_tool_rounds}
    snapshot = Snapshot.of(preset, stored, **changes).to_json()
    run = Run.new(preset.apid, fingerprint(snapshot), thread_id, text, requester, input_key)
    run.status, run.submitted, run.streamed = "queued", 1, int(streamed)
    prepare_queue(server)
    with database.write(durable=True) as sql:
        lifecycle.insert(sql, run, snapshot)
    return result_of(RunLog(run))
