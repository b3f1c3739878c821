"""LangChain's tools as ours."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeGuard

from pydantic import BaseModel

from signoff.errors import InvalidInputError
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

    shape: Any = tool.get_input_schema()
    renamed: dict[str, str] = {}
    if tool.args_schema is None and hasattr(tool, "func"):  # the old kind, which takes one string
        parameters = from_json_schema({"properties": tool.args, "required": list(tool.args)})
    elif isinstance(tool.args_schema, dict) or not issubclass(shape, BaseModel):
        parameters = from_json_schema(convert_to_openai_tool(tool)["function"]["parameters"])
    else:
        if injected := shape.model_fields.keys() - getattr(tool.tool_call_schema, "model_fields", {}).keys():
            raise InvalidInputError(
                f"It needs LangChain to inject {', '.join(sorted(injected))}.",
                hint="Wrap it in a function that supplies them, from a ToolContext parameter for instance.",
            )
        parameters = from_model(shape)
        renamed = {field.alias: name for name, field in shape.model_fields.items() if field.alias}
        # Given a plain schema, LangChain passes the values on, and no validator changes them after they were shown.
        tool = tool.model_copy(update={"args_schema": parameters.schema})

    def by_name(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        given = dict(zip(parameters.schema["properties"], args, strict=False)) | kwargs
        # LangChain makes up the fields `args` and `kwargs` for a function's starred parameters.
        made_up = [name for name in ("args", "kwargs") if given.get(name) is None]
        return {renamed.get(name, name): value for name, value in given.items() if name not in made_up}

    def call(*args: Any, **kwargs: Any) -> Any:
        return tool.invoke(by_name(args, kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await tool.ainvoke(by_name(args, kwargs))

    return call_async if getattr(tool, "coroutine", None) and not getattr(tool, "func", None) else call, parameters
