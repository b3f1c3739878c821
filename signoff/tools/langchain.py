"""LangChain's tools as ours."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeGuard

from pydantic import BaseModel

from signoff.tools.parameters import Parameters, from_json_schema, from_model

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool


def is_langchain_tool(candidate: object) -> "TypeGuard[BaseTool]":
    # Whoever holds one has imported the module, so nobody else pays for the import.
    module = sys.modules.get("langchain_core.tools.base")
    return module is not None and isinstance(candidate, module.BaseTool)


def adapt(tool: "BaseTool") -> tuple[Callable[..., Any], Parameters]:
    """A function that invokes the tool, and its parameters."""
    from langchain_core.utils.function_calling import convert_to_openai_tool

    shape = tool.tool_call_schema
    if tool.args_schema is None and hasattr(tool, "func"):  # the old kind, which takes one string
        parameters = from_json_schema({"properties": tool.args, "required": list(tool.args)})
    elif isinstance(shape, type) and issubclass(shape, BaseModel):
        parameters = from_model(shape)
    else:
        parameters = from_json_schema(convert_to_openai_tool(tool)["function"]["parameters"])

    def by_name(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(parameters.schema["properties"], args, strict=False)) | kwargs

    def call(*args: Any, **kwargs: Any) -> Any:
        return tool.invoke(by_name(args, kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await tool.ainvoke(by_name(args, kwargs))

    return call_async if getattr(tool, "coroutine", None) and not getattr(tool, "func", None) else call, parameters
