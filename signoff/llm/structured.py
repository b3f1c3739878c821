"""Structured answers: the schema that the model is shown, and the check of what it wrote."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from pydantic import BaseModel, PydanticUserError, ValidationError

from signoff.encoding import dumps, loads_unrounded
from signoff.errors import AgentPresetResolutionError
from signoff.tools.validators import validator_of

_AGAIN = "Answer again with only the corrected JSON."
_classes: dict[str, type[BaseModel]] = {}


class OutputSchema:
    """The shape of a preset's final answer."""

    def __init__(self, json_schema: dict[str, Any], model: type[BaseModel] | None) -> None:
        self.json_schema = json_schema
        self._model = model
        self._validator = None if model else _validator(_canonical(json_schema))

    @classmethod
    def of(cls, spec: type[BaseModel] | dict[str, Any]) -> "OutputSchema":
        """From a Pydantic class or a JSON Schema. The schema of a class seen before still yields its instances."""
        try:
            if isinstance(spec, type) and issubclass(spec, BaseModel):
                schema = _schema_of(spec)
                _classes[_canonical(schema)] = spec
                return cls(schema, spec)
            if isinstance(spec, dict):
                return cls(spec, _classes.get(_canonical(spec)))
            problem = f"it is a {type(spec).__name__}"
        except (PydanticUserError, TypeError, ValueError, RecursionError) as error:
            problem = str(error).rstrip(".")
        raise AgentPresetResolutionError(
            f"The output_schema is unusable: {problem}.", hint="Give a Pydantic class or a self-contained JSON Schema."
        )

    @property
    def instruction(self) -> str:
        """What the system prompt says about the answer."""
        task = "Give your final answer as json that matches this JSON Schema, with no other text around it:"
        return f"{task}\n{dumps(self.json_schema)}"

    def response_format(self, kind: str | None) -> dict[str, Any] | None:
        """The request field for a provider's own support, which covers only objects."""
        if kind is None or self.json_schema.get("type") != "object":
            return None
        native = {"json_schema": {"name": "answer", "schema": self.json_schema, "strict": False}}
        return {"type": kind} | (native if kind == "json_schema" else {})

    def parse(self, text: str) -> Any:
        """The answer as an instance or as JSON data, or a `ValueError` that tells the model what to repair."""
        source, value = _find_json(text)
        exact = loads_unrounded(source)
        try:
            if self._model:
                answer = self._model.model_validate_json(source)
                # Pydantic reads a JSON number as a float first, even for a Decimal field.
                return answer if dumps(exact) == dumps(value) else self._model.model_validate(exact, strict=False)
            errors = islice(self._validator.iter_errors(value), 10)  # type: ignore[union-attr]
            problems = [(tuple(error.absolute_path), error.message) for error in errors]
        except ValidationError as error:
            problems = [(each["loc"], each["msg"]) for each in error.errors()[:10]]
        except RecursionError:
            problems = [((), "it is nested too deeply")]
        if not problems:
            return exact
        lines = "".join(f"- {'.'.join(map(str, path)) or 'the answer'}: {said[:300]}\n" for path, said in problems)
        raise ValueError(f"Your answer does not match the JSON Schema:\n{lines}{_AGAIN}")


def _find_json(text: str) -> tuple[str, Any]:
    problem = None
    for source in _candidates(text.strip()):
        try:
            return source, json.loads(source, parse_constant=_refuse, parse_float=_finite)
        except (ValueError, RecursionError) as error:
            problem = error
    raise ValueError(f"Your answer is not valid JSON: {problem}. {_AGAIN}")


def _candidates(text: str) -> Iterator[str]:
    """The text, then the text without the thinking, fence or sentence that models put around JSON."""
    yield text
    text = text.rpartition("</think>")[2].strip()
    yield text
    if text.count("```") == 2:
        yield re.sub(r"^json", "", text.split("```")[1], flags=re.IGNORECASE)
    if opening := re.search(r"[{\[]", text):
        yield text[opening.start() : text.rfind("}" if opening[0] == "{" else "]") + 1 or None]


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON number")


def _finite(digits: str) -> float:
    if abs(number := float(digits)) == float("inf"):
        _refuse(digits[:30])
    return number


def _canonical(schema: dict[str, Any]) -> str:
    return json.dumps(schema, sort_keys=True)


@lru_cache(maxsize=256)
def _schema_of(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema()


@lru_cache(maxsize=256)
def _validator(canonical: str) -> Any:
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import specification_with

    def check_references(resource: Resource[Any], resolver: Any) -> None:
        for keyword in ("$ref", "$dynamicRef"):
            if isinstance(resource.contents, dict) and keyword in resource.contents:
                resolver.lookup(resource.contents[keyword])
        for part in resource.subresources():
            check_references(part, resolver.in_subresource(part))

    validator = validator_of(json.loads(canonical), check_formats=True)
    root = specification_with(validator.META_SCHEMA["$schema"]).create_resource(validator.schema)
    try:
        check_references(root, Registry().resolver_with_root(root))  # an empty registry, so nothing is ever fetched
    except Unresolvable as error:
        raise ValueError(f"the reference {error.ref!r} does not lead to a part of it") from None
    return validator
