"""Reading a function's parameters: their types, defaults and descriptions."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BeforeValidator, Field
from pydantic.fields import FieldInfo

from signoff.errors import InvalidInputError
from signoff.tools.context import ToolContext

EMPTY: Any = inspect.Parameter.empty


@dataclass(frozen=True)
class _Argument:
    description: str
    _: KW_ONLY
    default: Any
    choices: tuple[Any, ...]


def Argument(
    description: str = "", *, default: Any = EMPTY, required: bool | None = None, enum: Iterable[Any] | None = None
) -> Any:
    """Describe a parameter in its default: `unit: str = Argument("The unit", default="C", enum=["C", "F"])`.

    It is required unless it has a default. With `required=False` alone, its default is `None`.
    """
    choices = () if enum is None or isinstance(enum, str) else tuple(enum)
    if not isinstance(description, str):
        raise InvalidInputError(f"An Argument starts with its description, not {description!r}.", hint="Use default=.")
    if enum is not None and not choices:
        raise InvalidInputError(f"enum must list the allowed values, not {enum!r}.")
    if choices and default is not EMPTY and default is not None and default not in choices:
        raise InvalidInputError(f"The default {default!r} is not in the enum {list(choices)}.")
    if required is not None:
        default = EMPTY if required else None if default is EMPTY else default
    return _Argument(description, default=default, choices=choices)


def unwrap(func: Callable[..., Any]) -> Any:
    """The function that holds the name, docstring and annotations behind a partial, a decorator or an object."""
    inner: Any = inspect.unwrap(func)
    if isinstance(inner, functools.partial):
        return unwrap(inner.func)
    return inner if inspect.isroutine(inner) or inspect.isclass(inner) else unwrap(type(inner).__call__)


def read_signature(func: Callable[..., Any]) -> list[inspect.Parameter]:
    """The parameters that a call fills, with annotations evaluated. What a partial has bound stays the user's own."""
    inner = unwrap(func)
    bound = func.keywords if isinstance(func, functools.partial) else {}
    module = getattr(inner, "__globals__", None) or getattr(inspect.getmodule(inner), "__dict__", {})
    names = {"ToolContext": ToolContext, **module, **_enclosing_names(inner, module)}
    parameters = []
    for parameter in inspect.signature(func).parameters.values():
        if parameter.name in bound or parameter.kind is parameter.VAR_POSITIONAL:
            continue
        if parameter.annotation is not EMPTY:
            holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
            try:
                parameter = parameter.replace(annotation=get_type_hints(holder, names, include_extras=True)["it"])
            except NameError as error:
                raise InvalidInputError(
                    f"The type of the parameter {parameter.name!r} is unknown: {error}.",
                    hint="Define or import it above the tool, outside `if TYPE_CHECKING`.",
                ) from None
        parameters.append(parameter)
    return parameters


def is_context(parameter: inspect.Parameter) -> bool:
    """Whether the parameter takes the `ToolContext`. A lambda cannot annotate one, so a bare `ctx` counts."""
    annotation = parameter.annotation
    if annotation is EMPTY:
        return parameter.name == "ctx"
    return annotation is ToolContext or (
        get_origin(annotation) in (Union, UnionType, Annotated) and ToolContext in get_args(annotation)
    )


def as_field(parameter: inspect.Parameter, description: str | None) -> tuple[Any, Any]:
    """The parameter as Pydantic's annotation and default."""
    kind, default = Any if parameter.annotation is EMPTY else parameter.annotation, parameter.default
    notes: list[Any] = []
    if get_origin(kind) is Annotated:
        kind, *notes = get_args(kind)
    if isinstance(default, _Argument | FieldInfo):
        notes, default = [*notes, default], EMPTY
    metadata = []
    for note in notes:
        if isinstance(note, str):
            description = note
        elif isinstance(note, _Argument):
            description = note.description or description
            default = default if note.default is EMPTY else note.default
            if note.choices:
                choice: Any = Annotated[Literal[note.choices], _by_text(note.choices)]
                many = get_origin(kind) or kind
                kind = many[choice] if many in (list, set) else choice
        else:
            metadata.append(note)
    if default is None or any(isinstance(note, FieldInfo) and note.default is None for note in metadata):
        kind = Union[kind, NoneType]  # noqa: UP007
    described = Annotated[(kind, Field(description=description), *metadata, Field(alias=parameter.name))]  # type: ignore[valid-type]
    return described, ... if default is EMPTY else default


def with_real_defaults(func: Callable[..., Any]) -> Callable[..., Any]:
    """The function itself, or a wrapper in which a direct call gets the default that an `Argument` stands for."""
    signature = inspect.signature(func)
    marked = {name: p.default for name, p in signature.parameters.items() if isinstance(p.default, _Argument)}
    if not marked:
        return func

    @functools.wraps(func)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        for name in marked.keys() - bound.arguments.keys():
            if marked[name].default is EMPTY:
                raise TypeError(f"{unwrap(func).__name__}() is missing the required argument {name!r}")
            bound.arguments[name] = marked[name].default
        return func(*bound.args, **bound.kwargs)

    @functools.wraps(func)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    return call_async if inspect.iscoroutinefunction(func) else call


def _by_text(choices: tuple[Any, ...]) -> BeforeValidator:
    # Forms send 2 as "2", and a Decimal or an enum member is shown as text.
    spelt = {str(getattr(choice, "value", choice)): choice for choice in choices}
    return BeforeValidator(lambda value: value if value in choices else spelt.get(str(value), value))


def _enclosing_names(func: Any, module: dict[str, Any]) -> dict[str, Any]:
    """The locals of the running functions that enclose `func`, which postponed annotations may name."""
    qualified = getattr(func, "__qualname__", "")
    names: dict[str, Any] = {}
    frame: Any = sys._getframe() if "<locals>" in qualified else None
    while frame is not None:
        if frame.f_globals is module and qualified.startswith(frame.f_code.co_qualname + "."):
            names = {**frame.f_locals, **names}
        frame = frame.f_back
    if inspect.ismethod(func):
        names = {**vars(type(func.__self__)), **names}
        names = {name: value for name, value in names.items() if not inspect.isroutine(value)}
    return names
