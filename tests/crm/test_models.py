import copy
import gc
import pickle
from datetime import UTC, datetime, timedelta, timezone

import pytest
from pydantic import BaseModel
from sqlalchemy.exc import IntegrityError
from sqlmodel import Session, SQLModel, select

import signoff
from signoff.approvals import ApprovalPolicy
from signoff.persistence import AgentPreset, AgentPresetManager, Customer, LLMApiConfig, Message, open_database
from signoff.runs.stored_presets import StoredPresets

PRESET = {"apid": "support", "prompt": "Help.", "llm_level": 1}


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("llm_level", 5),
        ("llm_level", -1),
        ("llm_level", True),
        ("apid", ""),
        ("tools", "refund"),
        ("tool", ["refund"]),
        ("prompt", "\ud800"),
        ("max_cost", float("nan")),
        ("max_turns", 0),
        ("output_schema", int),
        ("approvals", {"refund": "singel"}),
        ("approvals", {"refund": {"tier": "single", "qourum": 2}}),
    ],
)
@pytest.mark.parametrize("kind", [AgentPreset, signoff.AgentPreset], ids=["row", "plain"])
def test_bad_value_is_refused_on_construction_and_assignment(kind, field, value):
    with pytest.raises(ValueError, match=field):
        kind(**{**PRESET, field: value})
    preset = kind(**PRESET)
    with pytest.raises(ValueError, match=field):
        setattr(preset, field, value)
    assert preset.model_dump() == AgentPreset(**PRESET).model_dump()


def test_times_become_utc():
    def sent(time):
        return Message(external_mid="m", sid=1, sender=1, content={}, created_at=time).created_at.isoformat()

    assert sent(datetime(2026, 8, 1, 8, tzinfo=timezone(timedelta(hours=8)))) == "2026-08-01T00:00:00+00:00"
    assert sent(datetime(2026, 8, 1)) == "2026-08-01T00:00:00+00:00"
    assert Customer().created_time.tzinfo is UTC


def test_preset_stores_classes_and_policies_as_json(database):
    class Answer(BaseModel):
        total: int

    policy = ApprovalPolicy("single", quorum=2, expires_in=timedelta(hours=1))
    approvals = {"refund": policy, "tag": "batch", "mail": {"tier": "single", "expires_in": timedelta(seconds=5)}}
    preset = AgentPreset(**PRESET, output_schema=Answer, approvals=approvals)
    presets = AgentPresetManager(database)
    presets.upsert_agent_preset(preset)
    stored = presets.get_agent_preset("support")
    assert preset.output_schema is Answer
    assert stored.output_schema == Answer.model_json_schema()
    assert stored.approval_policies() == {
        "refund": ApprovalPolicy("single", quorum=2, expires_in=3600),
        "tag": ApprovalPolicy("batch"),
        "mail": ApprovalPolicy("single", expires_in=5),
    }
    assert stored.model_dump() == preset.model_dump(mode="json")


def test_plain_preset_is_stored_and_read_as_the_tables_row_is(database):
    settings = PRESET | {"max_cost": 2, "summarize": True, "output_schema": {"type": "object"}, "approvals": {}}
    preset, presets = signoff.AgentPreset(**settings), AgentPresetManager(database)
    assert presets.add_agent_preset(preset) is preset
    assert presets.bulk_upsert([preset, AgentPreset(**settings)]).unchanged == 2
    with Session(presets.engine) as session:
        [row] = session.exec(select(AgentPreset))
        assert row == preset == presets.get_agent_preset("support") != signoff.AgentPreset(**PRESET)
    assert StoredPresets(presets.database, None).find("support")[1] == preset


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda row: pickle.loads(pickle.dumps(row)), Customer.model_copy])
def test_copy_of_a_row_can_be_changed_on_its_own(clone):
    original = Customer(name="张伟")
    other = clone(original)
    other.name = "Zoë"
    assert (original.name, other.name) == ("张伟", "Zoë")
    del original
    gc.collect()
    other.region = "Köln"
    assert other.region == "Köln"


def test_api_key_stays_out_of_reprs_and_errors(database):
    fields = {"level": 1, "base_url": "https://api.example.com", "api_key": "sk-secret", "model_name": "m"}
    with pytest.raises(ValueError) as invalid:
        LLMApiConfig(level=1, api_key="sk-secret")
    with pytest.raises(IntegrityError) as repeated, Session(open_database(database).engine) as session:
        for _ in range(2):
            session.add(LLMApiConfig(**fields))
            session.commit()
    config = LLMApiConfig(**fields)
    assert "sk-secret" not in f"{config} {config!r} {invalid.value} {repeated.value}"


def test_users_metadata_holds_none_of_our_tables():
    assert not set(SQLModel.metadata.tables.values()) & set(Customer.metadata.tables.values())
