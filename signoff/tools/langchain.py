"""LangChain's tools as ours. This module imports LangChain, so it is loaded by name, once a user hands one in."""

import dataclasses
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, ValidationError, create_model
from pydantic.v1 import ValidationError as OldValidationError

from signoff.errors import InvalidInputError
from signoff.tools.arguments import InvalidArguments
from signoff.tools.content import Content, Extras, as_content, is_blocks, read_blocks
from signoff.tools.context import ToolContext
from signoff.tools.failures import ReportedFailure
from signoff.tools.json_schema import from_json_schema
from signoff.tools.langchain_checks import function_of, refuse_unfilled, refuse_unsupported
from signoff.tools.outcome import drain
from signoff.tools.parameters import Parameters, from_model

_CONTEXT = "signoff context"
"""The keyword that brings the `ToolContext`. No parameter of a function can have this name."""


def read_tool(tool: BaseTool) -> dict[str, Any]:
    """The fields of a `Tool` that invokes this one."""
    body, is_async = function_of(tool)
    refuse_unsupported(tool, body)
    parameters, renamed = _parameters(tool)
    refuse_unfilled(tool, body, parameters, renamed or {})
    # LangChain turns a handled error into an ordinary value, which would commit half a write. The copy raises it.
    plain = {"handle_tool_error": False, "handle_validation_error": False, "response_format": "content"}
    # Given a JSON Schema, LangChain passes the values on, so no validator changes them after they were shown.
    copy = tool.model_copy(update=plain | ({} if renamed is None else {"args_schema": parameters.schema}))

    def request(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[ToolCall, RunnableConfig]:
        config = _config(kwargs.pop(_CONTEXT, None))
        given = dict(zip(parameters.schema["properties"], args, strict=False)) | kwargs
        # LangChain makes up the fields `args` and `kwargs` for a function's starred parameters.
        made_up = [name for name in ("args", "kwargs") if given.get(name) is None]
        values = {(renamed or {}).get(name, name): value for name, value in given.items() if name not in made_up}
        # With no id, LangChain returns the tool's own value, and not a message that holds it as text.
        return ToolCall(type="tool_call", name=tool.name, args=values, id=None), config

    def call(*args: Any, **kwargs: Any) -> Any:
        with _handling_errors(tool):
            return _result(tool, copy.invoke(*request(args, kwargs)))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with _handling_errors(tool):
            value = await copy.ainvoke(*request(args, kwargs))
            return _result(tool, await value if inspect.isawaitable(value) else value)

    return {
        "name": tool.name,
        "description": tool.description,
        "func": call_async if is_async else call,
        "parameters": dataclasses.replace(_with_own_message(tool, parameters), contexts=(_CONTEXT,)),
        "return_direct": tool.return_direct,
    }


def _parameters(tool: BaseTool) -> tuple[Parameters, dict[str, str] | None]:
    """The tool's parameters. For a Pydantic model, also each field's name by its alias."""
    shape: Any = tool.get_input_schema()
    if tool.args_schema is None and hasattr(tool, "func"):  # the old kind, which takes one string
        return from_json_schema({"properties": tool.args, "required": list(tool.args)}), None
    if isinstance(tool.args_schema, dict):
        return from_json_schema(tool.args_schema), None
    if issubclass(shape, BaseModel):
        if tool.args_schema is None:  # LangChain lists a subclass's `config` parameter, though it fills that itself
            fields: Any = {name: (field.annotation, field) for name, field in shape.model_fields.items()}
            fields = {name: field for name, field in fields.items() if field[0] is not RunnableConfig}
            shape = create_model("Arguments", **fields)
        return from_model(shape), {field.alias: name for name, field in shape.model_fields.items() if field.alias}
    if shape.__validators__ or shape.__pre_root_validators__ or shape.__post_root_validators__:
        raise InvalidInputError(
            "Its Pydantic 1 validators could refuse or change the arguments after they were approved.",
            hint="Write its args_schema with Pydantic 2.",
        )
    return from_json_schema(convert_to_openai_tool(tool)["function"]["parameters"]), None


def _with_own_message(tool: BaseTool, parameters: Parameters) -> Parameters:
    """The parameters, with the message of the tool's `handle_validation_error` for invalid arguments."""
    handler = tool.handle_validation_error
    if not handler or handler is True:
        return parameters

    def convert(given: dict[str, Any]) -> dict[str, Any]:
        try:
            return parameters.convert(given)
        except InvalidArguments as error:
            if isinstance(error.__context__, ValidationError):
                raise InvalidArguments(_handled(handler, error.__context__)) from None
            raise

    return dataclasses.replace(parameters, convert=convert)


def _config(ctx: ToolContext | None) -> RunnableConfig:
    """The tool's config: the graph's if there is one, with what the call was given in whichever process it began."""
    config = ensure_config()
    if ctx is None:
        return config
    named = {"thread_id": ctx.thread_id, "user": ctx.user, "tenant": ctx.tenant}
    config["configurable"] |= ctx.context | {name: value for name, value in named.items() if value is not None}
    # The graph reports a call's start and end, so LangChain must not report them again, or for a trial. Runs inside
    # the tool still reach the handlers, as children of the node. LangSmith's tracer would be put back anyway.
    if isinstance(outer := config.get("callbacks"), BaseCallbackManager):
        config["callbacks"] = quiet = outer.copy()
        quiet.handlers = [handler for handler in outer.handlers if type(handler).__name__ == "LangChainTracer"]
        if not quiet.handlers:
            config["run_id"] = outer.parent_run_id
    return config


@contextmanager
def _handling_errors(tool: BaseTool) -> Iterator[None]:
    """Fail the call with the words that the tool's own handler gives the model."""
    try:
        yield
    except ToolException as error:
        if not tool.handle_tool_error:
            raise
        raise ReportedFailure(_handled(tool.handle_tool_error, error)) from error
    except (ValidationError, OldValidationError) as error:
        if not tool.handle_validation_error or tool.handle_validation_error is True:
            raise
        raise ReportedFailure(_handled(tool.handle_validation_error, error)) from error


def _handled(handler: Any, error: Exception) -> str:
    said = handler(error) if callable(handler) else str(error) if handler is True else handler
    return _text(said)


def _result(tool: BaseTool, value: Any) -> Any:
    artifact = None
    if tool.response_format == "content_and_artifact":
        if not isinstance(value, tuple) or len(value) != 2:
            raise ValueError(f"The tool must return (content, artifact), not a {type(value).__name__}.")
        value, artifact = value
    if isinstance(value, Iterator):  # read here, where the tool's error handlers apply
        value = drain(value)
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], ToolMessage):
        [value] = value
    if isinstance(value, ToolMessage):
        if value.status == "error":
            raise ReportedFailure(_text(value.content))
        value, artifact = value.content, value.artifact
    extras = dataclasses.replace(_extras(value), artifact=artifact)
    return value if extras.text is None and artifact is None else Content(value, extras)


def _extras(value: Any) -> Extras:
    return read_blocks(value) if is_blocks(value) else as_content(value).extras


def _text(content: Any) -> str:
    return _extras(content).text or str(content)
