"""The model as the graph sees it: a level or a LangChain chat model, with a preset's prompt, tools and schema."""

from collections.abc import Callable, Sequence
from contextlib import aclosing, closing
from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, convert_to_openai_messages
from langchain_core.runnables import RunnableConfig

from signoff.encoding import dumps
from signoff.errors import AgentPresetResolutionError, InvalidInputError
from signoff.llm.failures import Failure
from signoff.llm.images import WithImages
from signoff.llm.levels import LLMConfig
from signoff.llm.prices import Listing, find_listing, own_tariff
from signoff.llm.providers import COMPATIBLE, input_limit
from signoff.llm.reply import NO_WRITES, AsyncPieces, Delta, DeltaKind, Pieces, Reply, Source
from signoff.llm.structured import OutputSchema
from signoff.llm.summary import HEADING, summary_request, summary_tokens
from signoff.llm.tokens import estimate_messages, estimate_text, fewest_tokens, truncate
from signoff.llm.wire import Wire
from signoff.results import Usage

if TYPE_CHECKING:  # LangChain's chat models are loaded only for a client or a callback that needs them
    from langchain_core.language_models import BaseChatModel

    from signoff.llm.bridge import Observed
    from signoff.llm.langchain_models import LangChainModel

OnDelta = Callable[[DeltaKind, str], None]
Check = Callable[[], object]
"""Called several times a second while a blocking call waits. It breaks the call off by raising."""

_SMALLEST_WINDOW = 128
"""No server cuts a prompt to less. Lower reports come from mocks and gateways that do not count."""
_HOOKS = ("on_chat_model_start", "on_llm_start", "on_llm_new_token", "on_llm_end", "on_llm_error")


class Model:
    """Calls one model with one preset's prompt and tools. Threads and event loops may share it."""

    def __init__(
        self,
        config: LLMConfig | None,
        client: "BaseChatModel | None",
        *,
        system_prompt: str,
        tools: list[dict[str, Any]],
        output: OutputSchema | None,
    ) -> None:
        own: LLMConfig | None = config if client is None else getattr(client, "llm_config", None)
        self._dialect = dialect = own.dialect if own else COMPATIBLE
        native = dialect.response_format if dialect.format_with_tools or not tools else None
        fields = {"tools": tools, "response_format": output and output.response_format(native)}
        source = _source(config, client, {name: value for name, value in fields.items() if value})
        openai_api = not hasattr(source, "inner") or hasattr(source.inner, "root_client")
        self._sends_itself = isinstance(source, Wire) or own is not None
        self._source = WithImages(source, from_user=openai_api)
        self._plain: Callable[[], Source] = lambda: _source(config, client, {})
        if own is not None:
            self.name, self.provider, listing = own.model_name, dialect.name, _listing(own)
        else:
            self.name, self.provider, listing = _describe(cast("LangChainModel", source))
        levels = [level for level in (config, own) if level]
        window = listing.context or dialect.context
        stated = next((level.context for level in levels if level.context), None)
        self.context: int = stated or input_limit(self.name, window)
        paid = next((level for level in levels if level.prices), None)
        self._tariff = own_tariff(paid.prices) if paid and paid.prices else listing.tariff
        self.priced = self._tariff is not None
        self.currency = paid.currency if paid else "USD" if self.priced else None
        cap = next((level.max_output_tokens for level in levels if level.max_output_tokens), None)
        if not stated and self.context < window:
            cap = None  # the answer has a part of the window to itself
        self.answer_room = min(cap, self.context // 2) if cap else min(self.context // 8, 8_000)
        """Tokens of the context that earlier turns may not fill."""
        of_level = next((level.system_prompt for level in levels if level.system_prompt), None)
        parts = (of_level, system_prompt, output.instruction if output else None)
        self._prompt = "\n\n".join(part for part in parts if part and part.strip())
        self._fixed_count = 0
        self._tools = tools
        self._tool_tokens = estimate_text(dumps(tools)) if tools else 0
        self._bare = [SystemMessage(self._prompt)] if self._prompt else []

    def check_content(self, content: list[Any]) -> None:
        """Raise if a level's requests have no form for one of these blocks. Another chat model judges its own."""
        try:
            if self._sends_itself:
                convert_to_openai_messages([HumanMessage(content)])
        except (ValueError, KeyError, TypeError) as error:
            cause = str(error).partition(" Full content block")[0]
            hint = "A level takes text, images, and files as `base64` or by `file_id`."
            raise InvalidInputError(f"The message cannot be sent to {self.name}: {cause:.300}", hint=hint) from None

    def opening_tokens(self, summary: str | None) -> int:
        """The estimate for what every request carries: the system prompts, the summary and the tools."""
        return self._tool_tokens + sum(estimate_messages(self._opening(summary)))

    def _opening(self, summary: str | None) -> list[SystemMessage]:
        # One system message, because some chat templates refuse a second.
        return [SystemMessage(f"{self._prompt}\n\n{HEADING}{summary}".lstrip())] if summary else self._bare

    def _with_opening(self, summary: str | None, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """The whole prompt. A conversation's own system message joins ours."""
        opening = self._opening(summary)
        if opening and messages and messages[0].type == "system" and isinstance(messages[0].content, str):
            return [SystemMessage(f"{opening[0].text}\n\n{messages[0].text}"), *messages[1:]]
        return [*opening, *messages]

    def call(
        self,
        messages: Sequence[BaseMessage],
        *,
        message_id: str,
        summary: str | None = None,
        config: RunnableConfig | None = None,
        on_delta: OnDelta | None = None,
        check: Check = bool,
    ) -> Reply:
        """Ask the model. Raises `ContextOverflow`, `LLMInvocationError`, and whatever `on_delta` or `check` raises."""
        call = _Call(self, self._source, self._with_opening(summary, messages), self._tool_tokens, on_delta, check)
        if _is_observed(config):
            self._observed(call, message_id).invoke(call.prompt, config, **self._shown(on_delta))
            return call.reply
        return call.run()

    async def acall(
        self,
        messages: Sequence[BaseMessage],
        *,
        message_id: str,
        summary: str | None = None,
        config: RunnableConfig | None = None,
        on_delta: OnDelta | None = None,
    ) -> Reply:
        """`call` for an event loop. Cancelling it closes the request."""
        call = _Call(self, self._source, self._with_opening(summary, messages), self._tool_tokens, on_delta)
        if _is_observed(config):
            await self._observed(call, message_id).ainvoke(call.prompt, config, **self._shown(on_delta))
        else:
            async for _ in call.aask(call.prompt, on_delta is not None):
                pass
        return call.reply

    def summarize(self, previous: str | None, messages: Sequence[BaseMessage], *, check: Check = bool) -> Reply:
        """Fold messages that leave the window into the summary so far. The reply's text is the new summary."""
        reply = _Call(self, self._plain(), summary_request(previous, messages, self.context), 0, None, check).run()
        reply.text = truncate(reply.text.strip() or previous or "", summary_tokens(self.context))
        return reply

    def _observed(self, call: "_Call", message_id: str) -> "Observed":
        from signoff.llm.bridge import Observed

        return Observed(
            source=call,
            message_id=message_id,
            name=self.name,
            model_name=self.name,
            provider=self.provider,
            cache=False,
        )

    def _shown(self, on_delta: OnDelta | None) -> dict[str, Any]:
        return ({"tools": self._tools} if self._tools else {}) | ({"stream": True} if on_delta else {})

    def _was_cut(self, prompt: list[BaseMessage], estimate: int, read: int) -> bool:
        """Whether the server reports fewer input tokens than any tokenizer could make of the prompt.

        Mocks and some gateways report one fixed count for every request. If a count was far too high for a short
        prompt, the same count for a long prompt is therefore no sign of a cut.
        """
        if read > estimate * 1.5:
            self._fixed_count = read
        if read == self._fixed_count or (read < _SMALLEST_WINDOW and not self._dialect.cuts_silently):
            return False
        # The first test is cheap and settles nearly every reply. The second has to scan the text.
        return read + _SMALLEST_WINDOW < estimate * 0.7 and read + _SMALLEST_WINDOW < fewest_tokens(prompt) * 0.9

    def _settle(self, reply: Reply, prompt: list[BaseMessage], estimate: int) -> None:
        """Check that the whole prompt was read, and price the reply."""
        reply.model, reply.estimate = reply.model or self.name, estimate
        usage = reply.usage
        if usage and self._was_cut(prompt, estimate, usage.input_tokens):
            what = f"read only {usage.input_tokens:,} tokens of about {estimate:,}: the server cut the prompt"
            raise Failure(what, overflow=True).final(self.name, ())
        if self._tariff and usage:
            reply.cost = reply.charge = self._tariff(usage, reply.cache_writes)
        elif self._tariff:
            written = [reply.text, reply.extra.get("reasoning_content", ""), *(c.arguments for c in reply.calls)]
            guess = Usage(input_tokens=estimate, output_tokens=estimate_text(" ".join(written)))
            reply.charge = self._tariff(guess, NO_WRITES)


class _Call:
    """One call. It is a `Source` itself, so that it runs the same with LangChain's callbacks around it or without."""

    reply: Reply

    def __init__(
        self,
        model: Model,
        source: Source,
        prompt: list[BaseMessage],
        tool_tokens: int,
        on_delta: OnDelta | None,
        check: Check = bool,
    ) -> None:
        self.prompt = prompt
        self._model = model
        self._source = source
        self._tool_tokens = tool_tokens
        self._on_delta = on_delta
        self._check = check

    def run(self) -> Reply:
        for _ in self.ask(self.prompt, self._on_delta is not None):
            pass
        return self.reply

    def ask(self, messages: Sequence[BaseMessage], stream: bool) -> Pieces:
        # Not `messages`, which LangChain may have copied: a copy would have to be counted and encoded again.
        with closing(self._source.ask(self.prompt, stream)) as pieces:
            for piece in pieces:
                yield self._take(piece)

    async def aask(self, messages: Sequence[BaseMessage], stream: bool) -> AsyncPieces:
        async with aclosing(self._source.aask(self.prompt, stream)) as pieces:
            async for piece in pieces:
                yield self._take(piece)

    def _take(self, piece: Delta | Reply) -> Delta | Reply:
        if isinstance(piece, Reply):
            self._model._settle(piece, self.prompt, self._tool_tokens + sum(estimate_messages(self.prompt)))
            self.reply = piece
        else:
            self._check()
            if self._on_delta:
                self._on_delta(*piece)
        return piece


def _is_observed(config: RunnableConfig | None) -> bool:
    """Whether any handler in the config cares about model calls."""
    callbacks: Any = config.get("callbacks") if config else None
    handlers: Sequence[Any] = getattr(callbacks, "handlers", callbacks) or ()
    return any(_has_hooks(type(h)) or not vars(h).keys().isdisjoint(_HOOKS) for h in handlers)  # type: ignore[arg-type]


@lru_cache(maxsize=256)
def _has_hooks(handler: type) -> bool:
    return any(getattr(handler, hook, None) is not getattr(BaseCallbackHandler, hook) for hook in _HOOKS)


def _source(config: LLMConfig | None, client: "BaseChatModel | None", fields: dict[str, Any]) -> Source:
    if client is not None:
        from signoff.llm.langchain_models import LangChainModel

        # Looked up on the class, since LangChain's wrappers pass on the attributes of what they wrap.
        bare = getattr(type(client), "bare_source", None)
        return (bare and bare(client, fields)) or LangChainModel(client, fields.get("tools", []))
    if config is None:
        raise AgentPresetResolutionError("There is no model.", hint="Register the level, or pass an llm_client.")
    return Wire(config, fields)


def _listing(config: LLMConfig) -> Listing:
    if config.prices and config.context:
        return Listing()
    dialect = config.dialect
    listing = find_listing(config.model_name, dialect.catalogue, config.base_url)
    if listing.context or config.context or not dialect.maker:
        return listing
    return Listing(find_listing(config.model_name, dialect.maker, None).context, listing.tariff)


def _describe(foreign: "LangChainModel") -> tuple[str, str, Listing]:
    """The name, provider and listing of another LangChain chat model."""
    named = foreign.name != type(foreign.inner).__name__
    listing = find_listing(foreign.name, foreign.provider if named and not foreign.url else None, foreign.url)
    window = (getattr(foreign.inner, "profile", None) or {}).get("max_input_tokens")
    return foreign.name, foreign.provider or "langchain", Listing(window or listing.context, listing.tariff)
