"""A LangChain chat model that plays a script."""

from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import PrivateAttr

from signoff.llm.bridge import Bridge
from signoff.llm.draft import Draft
from signoff.llm.failures import Failure
from signoff.llm.reply import AsyncPieces, Delta, Pieces, Source
from signoff.testing.script import Say, Script, count_tokens, filled, words
from signoff.threads import off_loop


class ScriptedModel(Bridge):
    """For `llm_client=`. `replies` is a list that is played in order, or a function of the messages.

    A reply is text, `call(name, **args)`, a list of calls, a `Say` or an `AIMessage`. An exception is raised.
    """

    _script: Script = PrivateAttr()
    _requests: list[list[BaseMessage]] = PrivateAttr(default_factory=list)
    _tools: list[dict[str, Any]] = PrivateAttr(default_factory=list)

    def __init__(self, replies: Any, **fields: Any) -> None:
        super().__init__(**fields)
        self._script = Script(replies)

    @property
    def requests(self) -> list[list[BaseMessage]]:
        """The messages of each call so far, the system prompt first."""
        return self._requests

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The tool schemas of the latest call."""
        return self._tools

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[LanguageModelInput, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _source(self, stop: list[str] | None, options: dict[str, Any]) -> tuple[Source, str | None]:
        self._tools = options.get("tools", [])
        return self, None

    def ask(self, messages: Sequence[BaseMessage], stream: bool) -> Pieces:
        self._requests.append(list(messages))
        say = self._script.next(lambda: messages)
        if not isinstance(say, Say):
            raise TypeError(f"{type(say).__name__} is a fault on the wire: play it with an Endpoint.")
        sent = (f"{message.text}{getattr(message, 'tool_calls', None) or ''}" for message in messages)
        say = filled(say, sum(count_tokens(text) + 3 for text in sent))
        if stream:
            yield from (Delta("reasoning", word) for word in words(say.reasoning))
            yield from (Delta("text", word) for word in words(say.text))
        draft = Draft()
        draft.text, draft.reasoning, draft.refusal = [say.text], words(say.reasoning), words(say.refusal)
        draft.finish, draft.model = say.finish, "scripted"
        for each in say.calls:
            draft.add_call(each.id, each.name, each.arguments, dict(each.extra))
        draft.set_usage(
            say.input_tokens,
            say.output_tokens,
            cached=say.cached_tokens,
            reasoning=say.reasoning_tokens,
            cache_writes=say.cache_write_tokens,
        )
        try:
            reply = draft.reply()
        except Failure as failure:
            raise failure.final("scripted", ()) from None
        yield reply

    async def aask(self, messages: Sequence[BaseMessage], stream: bool) -> AsyncPieces:
        for piece in await off_loop(lambda: list(self.ask(messages, stream))):  # a script's function may block
            yield piece
