"""How each provider behaves by its documentation. This is kept apart from the client's table, which it tests."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from signoff.testing.script import HttpError


def _error(status: int, message: str, kind: str = "invalid_request_error", code: Any = None) -> HttpError:
    return HttpError(status, {"message": message, "type": kind, "code": code})


_NO_QUOTA = _error(429, "You exceeded your current quota.", "insufficient_quota", "insufficient_quota")
_TOO_LONG = "This model's maximum context length is {limit} tokens. However, you requested {sent} tokens."


@dataclass(frozen=True, kw_only=True)
class Quirks:
    """One provider's quirks."""

    model: str = "test-model"
    overflow: HttpError | None = _error(400, _TOO_LONG)  # noqa: RUF009
    """`None` cuts the prompt and says nothing."""
    spent_credit: HttpError = _NO_QUOTA
    rate_limit: HttpError = _error(429, "Rate limit reached.", "tokens", "rate_limit_exceeded")  # noqa: RUF009
    policy_block: HttpError = _error(400, "The request was blocked.", code="content_policy_violation")  # noqa: RUF009
    wraps_errors: Literal["list", "metadata"] | None = None
    """Gemini sends an error in a list. OpenRouter has the one of the model's maker as JSON text in `metadata.raw`."""
    retired: tuple[str, ...] = ()
    caps: tuple[str, ...] = ("max_tokens", "max_completion_tokens")
    """The fields for an output cap that it obeys. The endpoint refuses others, which the real one may ignore."""
    formats: tuple[str, ...] = ("json_object", "json_schema")
    format_is_grammar: bool = False
    reasoning: str | None = "reasoning_content"
    needs_reasoning: str | None = None
    """On `all` assistant messages of a request with tools, or on those with `calls`."""
    reply_fields: tuple[str, ...] | None = None
    """If given, the only fields that an assistant message may have."""
    beside_reasoning: tuple[tuple[str, str], ...] = ()
    """Further fields that it streams with its reasoning."""
    signs: Literal["calls", "thinking"] | None = None
    schema_rules: tuple[Literal["root", "items", "branches"], ...] = ()
    call_id: str = "call_{unique}"
    index_zero: bool = False
    usage_in_choice: bool = False
    cached: str | None = None
    """The top-level field for cached tokens, if not the standard one."""
    thinking_only_in_total: bool = False
    has_responses: bool = False
    """True if it has the Responses API, and the GPT models that need it."""


_OPENAI = Quirks(
    model="gpt-4.1-mini",
    overflow=_error(400, "Your input is over this model's limit.", code="context_length_exceeded"),
    caps=("max_completion_tokens",),
    reasoning=None,
    schema_rules=("root", "items"),
    has_responses=True,
)
_TOKEN_LIMIT = "You exceeded your current quota. See https://help.aliyun.com/zh/model-studio/error-code#token-limit"

QUIRKS = {
    "compatible": Quirks(),
    "openai": _OPENAI,
    "azure": replace(_OPENAI, policy_block=_error(400, "The prompt was filtered.", code="content_filter")),
    "deepseek": Quirks(
        model="deepseek-flash",
        overflow=_error(400, _TOO_LONG, code="invalid_request_error"),
        spent_credit=_error(402, "Insufficient Balance", "unknown_error", "invalid_request_error"),
        caps=("max_tokens",),
        formats=("json_object",),
        retired=("deepseek-chat", "deepseek-reasoner"),
        needs_reasoning="all",
        cached="prompt_cache_hit_tokens",
    ),
    "moonshot": Quirks(
        model="kimi-k2.6",
        overflow=_error(400, "Invalid request: Your request exceeded model token limit: {limit}"),
        spent_credit=_error(429, "Your account is suspended.", "exceeded_current_quota_error"),
        formats=("json_object",),
        needs_reasoning="calls",
        schema_rules=("root", "branches"),
        call_id="{name}:{index}",
        usage_in_choice=True,
        cached="cached_tokens",
    ),
    "glm": Quirks(
        model="glm-4.7",
        overflow=HttpError(400, {"code": "1261", "message": "Prompt 超长"}),
        spent_credit=HttpError(429, {"code": "1113", "message": "余额不足或无可用资源包"}),
        caps=("max_tokens",),
        formats=("json_object",),
    ),
    "dashscope": Quirks(
        model="qwen-plus",
        overflow=_error(400, "Range of input length should be [1, {limit}]", code="invalid_parameter_error"),
        spent_credit=_error(400, "Access denied: the account is not in good standing.", "Arrearage", "Arrearage"),
        rate_limit=_error(429, _TOKEN_LIMIT, "insufficient_quota", "insufficient_quota"),
        policy_block=_error(400, "Input data may contain inappropriate content.", code="data_inspection_failed"),
    ),
    "gemini": Quirks(
        model="gemini-3.5-flash",
        overflow=_error(400, "The input token count ({sent}) exceeds the maximum number of tokens allowed ({limit})."),
        rate_limit=HttpError(429, {"code": 429, "message": "You exceeded your current quota."}),
        wraps_errors="list",
        reasoning=None,
        signs="calls",
        schema_rules=("items",),
        thinking_only_in_total=True,
    ),
    "groq": Quirks(
        model="openai/gpt-oss-120b",
        overflow=_error(400, "Please reduce the length of the messages or completion."),
        reasoning="reasoning",
        reply_fields=("role", "content", "name", "tool_calls", "function_call", "reasoning"),
        beside_reasoning=(("channel", "analysis"),),
    ),
    "openrouter": Quirks(
        model="anthropic/claude-opus-5.5",
        overflow=_error(400, "prompt is too long: {sent} tokens > {limit} maximum"),
        spent_credit=HttpError(402, {"code": 402, "message": "Insufficient credits"}),
        wraps_errors="metadata",
        reasoning="reasoning",
        signs="thinking",
        schema_rules=("root",),
    ),
    "ollama": Quirks(
        model="qwen3:8b",
        overflow=None,
        caps=("max_tokens",),
        format_is_grammar=True,
        reasoning="reasoning",
        index_zero=True,
    ),
    "vllm": Quirks(format_is_grammar=True, reasoning="reasoning"),
    "llamacpp": Quirks(
        overflow=_error(400, "request ({sent} tokens) exceeds the available context size", "exceed_context_size_error"),
        format_is_grammar=True,
    ),
}
