"""The CRM's eleven tables, with the SDK's names. The parts `crm` and `settings` make them, with their indexes."""

from datetime import date
from typing import Any

from pydantic import JsonValue
from sqlalchemy import JSON, Double
from sqlmodel import Field
from sqlmodel._compat import SQLModelConfig

from signoff import presets
from signoff.crm.columns import BIG_INTEGER, Id, JsonObject, ListJSON, Row, SettingsJSON, Time, utc_now
from signoff.presets import ApprovalSetting, Cost, Count, Level, Name, OutputSchema, PositiveCount, Text


def _created() -> Any:
    return Field(default_factory=utc_now)


def _updated() -> Any:
    return Field(default_factory=utc_now, sa_column_kwargs={"onupdate": utc_now})


class Platform(Row, table=True):
    """A place where customers are met, such as WeChat or e-mail."""

    pid: Name = Field(primary_key=True)
    name: Text
    extra: JsonObject | None = Field(default=None, sa_type=JSON)
    created_time: Time = _created()
    updated_time: Time = _updated()


class Customer(Row, table=True):
    """A person, who may have accounts on several platforms."""

    cid: Id | None = Field(default=None, primary_key=True, sa_type=BIG_INTEGER)
    name: Text | None = None
    sex: Text | None = None
    birthdate: date | None = None
    region: Text | None = None
    extra: JsonObject | None = Field(default=None, sa_type=JSON)
    """Anything else. Tags are the list under `"tags"`."""
    image: JsonObject | None = Field(default=None, sa_type=JSON)
    """A profile of the customer, such as a summary of their tastes."""
    created_time: Time = _created()
    updated_time: Time = _updated()


class Account(Row, table=True):
    """A customer's identity on one platform."""

    aid: Id | None = Field(default=None, primary_key=True, sa_type=BIG_INTEGER)
    cid: Id = Field(foreign_key="customer.cid", sa_type=BIG_INTEGER)
    pid: Text | None = Field(default=None, foreign_key="platform.pid")
    account: Text | None = None
    """The handle or address on that platform."""
    nickname: Text | None = None
    avatar: Text | None = None
    sids: list[Id] | None = Field(default=None, sa_type=JSON)
    """The sessions that the account takes part in."""
    extra: JsonObject | None = Field(default=None, sa_type=JSON)
    created_time: Time = _created()
    updated_time: Time = _updated()


class AccountMapping(Row, table=True):
    """A further name of an account, such as an openid or a phone number."""

    amid: Id | None = Field(default=None, primary_key=True, sa_type=BIG_INTEGER)
    aid: Id = Field(foreign_key="account.aid", sa_type=BIG_INTEGER)
    type: Text | None = None
    key: Text | None = None


class SessionMeta(Row, table=True):
    """A conversation between accounts."""

    __tablename__ = "session_meta"

    sid: Id | None = Field(default=None, primary_key=True, sa_type=BIG_INTEGER)
    key: Text | None = Field(default=None, unique=True)
    """The conversation's name on its platform."""
    name: Text | None = None
    participants: list[Id] = Field(default_factory=list, sa_type=ListJSON)


class Message(Row, table=True):
    """One message of a conversation."""

    external_mid: Name = Field(primary_key=True)
    sid: Id = Field(foreign_key="session_meta.sid", sa_type=BIG_INTEGER)
    sender: Id = Field(foreign_key="account.aid", sa_type=BIG_INTEGER)
    read: bool | None = None
    content: JsonValue = Field(sa_type=JSON, nullable=False)
    type: Text = "text"
    created_at: Time | None = None


class ChatHistory(Row, table=True):
    """A saved conversation with a model."""

    __tablename__ = "chat_history"

    id: Id | None = Field(default=None, primary_key=True, sa_type=BIG_INTEGER)
    name: Text
    content: JsonValue = Field(default_factory=list, sa_type=JSON, nullable=False)


class Translate(Row, table=True):
    """A cached translation."""

    text_hash: Name = Field(primary_key=True)
    translation: Text


class Meta(Row, table=True):
    """A setting of the database as a whole."""

    key: Name = Field(default="version", primary_key=True)
    value: Text = "1.0.0"


class AgentPreset(Row, presets.AgentPreset, table=True):  # type: ignore[misc]  # SQLModel's config is a subtype
    """`signoff.AgentPreset` as a table. Only the fields whose column needs more than their type are repeated."""

    apid: Name = Field(primary_key=True)
    tools: list[Name] = Field(default_factory=list, sa_type=ListJSON)
    max_cost: Cost | None = Field(default=None, sa_type=Double)
    output_schema: OutputSchema | None = Field(default=None, sa_type=SettingsJSON)
    approvals: dict[Name, ApprovalSetting] | None = Field(default=None, sa_type=SettingsJSON)


class LLMApiConfig(Row, table=True):
    """The endpoint and model behind a level."""

    __tablename__ = "llm_api_config"
    model_config = SQLModelConfig(hide_input_in_errors=True)

    level: Level = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})
    base_url: Text
    api_key: Text = Field(repr=False)
    model_name: Text
    system_prompt: Text = ""
    context: PositiveCount = 12000
    max_tool_rounds: Count | None = None
    options: JsonObject | None = Field(default=None, sa_type=SettingsJSON, repr=False)
    """Further fields of `LLMConfig`, such as prices, the provider or a timeout. Headers there may hold a key."""
