from .approvals import (
    Approval as Approval,
    ApprovalPolicy as ApprovalPolicy,
    Change as Change,
    Decision as Decision,
    FollowUp as FollowUp,
    Proposal as Proposal,
)
from .crm import (
    Account as Account,
    AccountManager as AccountManager,
    AccountMapping as AccountMapping,
    AccountMappingManager as AccountMappingManager,
    AgentPresetManager as AgentPresetManager,
    ChatHistory as ChatHistory,
    ChatHistoryManager as ChatHistoryManager,
    Customer as Customer,
    CustomerManager as CustomerManager,
    LLMApiConfig as LLMApiConfig,
    LLMApiConfigManager as LLMApiConfigManager,
    Message as Message,
    MessageManager as MessageManager,
    Meta as Meta,
    MetaManager as MetaManager,
    Platform as Platform,
    PlatformManager as PlatformManager,
    SessionMeta as SessionMeta,
    SessionMetaManager as SessionMetaManager,
    ThreadPoolScheduler as ThreadPoolScheduler,
    Translate as Translate,
    TranslateManager as TranslateManager,
)
from .errors import (
    AgentPipelineError as AgentPipelineError,
    AgentPresetResolutionError as AgentPresetResolutionError,
    ApprovalClosedError as ApprovalClosedError,
    DatabaseBusyError as DatabaseBusyError,
    DatabaseOpenError as DatabaseOpenError,
    InvalidInputError as InvalidInputError,
    LimitExceededError as LimitExceededError,
    LLMInvocationError as LLMInvocationError,
    MissingGuardError as MissingGuardError,
    MissingToolError as MissingToolError,
    NotAllowedError as NotAllowedError,
    NotFoundError as NotFoundError,
    OutcomeUnknownError as OutcomeUnknownError,
    StaleApprovalError as StaleApprovalError,
    ThreadBusyError as ThreadBusyError,
)
from .events import Event as Event
from .gate.approvals.rules import Rule as Rule, load_rules as load_rules
from .gate.gate import Gate as Gate
from .graphs.building import compile_preset as compile_preset
from .llm.client import OpenAICompatibleLLMClient as OpenAICompatibleLLMClient
from .llm.levels import (
    LLMConfig as LLMConfig,
    llm_registry as llm_registry,
    register_default_llms as register_default_llms,
    register_llm as register_llm,
)
from .persistence import open_database as open_database
from .persistence.copy import copy_database as copy_database
from .persistence.copy.backup import backup_database as backup_database
from .persistence.parts import include_name as include_name
from .persistence.uninstalling import Removal as Removal, uninstall as uninstall
from .pipeline.agent import Agent as Agent
from .pipeline.memory import Memory as Memory
from .pipeline.pipeline import AgentPipeline as AgentPipeline, AgentPipelineInput as AgentPipelineInput
from .presets import AgentPreset as AgentPreset
from .receipts import Pruned as Pruned, Receipt as Receipt
from .results import (
    AgentPipelineResult as AgentPipelineResult,
    CallResult as CallResult,
    RunStatus as RunStatus,
    Spending as Spending,
    ToolCall as ToolCall,
    ToolResult as ToolResult,
    Usage as Usage,
)
from .runs.normalizers import (
    output_normalizer_registry as output_normalizer_registry,
    register_output_normalizer as register_output_normalizer,
)
from .runs.resolution import resolve_agent_preset as resolve_agent_preset
from .toolkits.mail import configure_email_service as configure_email_service, send_email as send_email
from .toolkits.math import calculate as calculate, register_math_tools as register_math_tools
from .toolkits.sql import (
    describe_table as describe_table,
    execute_sql as execute_sql,
    list_tables as list_tables,
    query_sql as query_sql,
    sql_preset as sql_preset,
)
from .toolkits.weather import configure_weather_service as configure_weather_service, get_weather as get_weather
from .tools.context import ToolContext as ToolContext
from .tools.definition import (
    Argument as Argument,
    register_tool as register_tool,
    tool as tool,
    tool_registry as tool_registry,
)
