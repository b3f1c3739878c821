"""A tool's parameters from a JSON Schema of any draft, as MCP servers and other languages' libraries write them."""

from contextlib import suppress
from typing import Any

from signoff.errors import InvalidInputError
from signoff.tools.arguments import InvalidArguments, checked, parse_arguments, problems, show
from signoff.tools.parameters import Parameters
from signoff.tools.schema import compact
from signoff.tools.validators import validator_of

_MORE_NAMES = ("patternProperties", "allOf", "anyOf", "oneOf", "$ref", "if", "dependentSchemas", "dependencies")
"""Keywords by which a schema can take a name that its `properties` do not list."""


def from_json_schema(schema: dict[str, Any]) -> Parameters:
    """The properties of a JSON Schema. A reference that leads out of it is never fetched."""
    from referencing.exceptions import Unresolvable

    if not isinstance(schema, dict):
        raise InvalidInputError(f"The parameters must be a JSON Schema object, not {schema!r:.80}.")
    try:
        validator = validator_of(schema)
    except ValueError as error:
        raise InvalidInputError(f"The parameters are not a valid JSON Schema: {error}.") from None
    if "object" not in (types if isinstance(types := schema.get("type", "object"), list) else [types]):
        raise InvalidInputError("The JSON Schema of a tool's parameters must have the type 'object'.")
    short = compact(schema | {"type": "object"})
    rules = {name: rule for name, rule in short["properties"].items() if isinstance(rule, dict)}

    def fits(name: str, value: Any) -> bool:
        try:
            return bool(validator.evolve(schema=schema.get("properties", {}).get(name, True)).is_valid(value))
        except (Unresolvable, RecursionError):
            return False

    defaults = {name: rule["default"] for name, rule in rules.items() if "default" in rule}
    defaults = {name: value for name, value in defaults.items() if fits(name, value)}

    def convert(given: dict[str, Any]) -> dict[str, Any]:
        values: dict[str, Any] = show(given | {name: defaults[name] for name in defaults if name not in given})
        for name, value in values.items():
            if isinstance(value, str) and not fits(name, value):  # forms and small models put numbers in quotes
                with suppress(InvalidArguments):
                    if fits(name, unquoted := show(checked(parse_arguments(f'{{"it":{value}}}'))["it"])):
                        values[name] = unquoted
        try:
            found = [(error.absolute_path, error.message) for error in validator.iter_errors(values)]
        except Unresolvable as error:
            raise InvalidArguments(f"The tool's schema refers to {error.ref}, which it does not contain.") from None
        except RecursionError:
            raise InvalidArguments("The tool's schema refers to itself without end.") from None
        if found:
            raise problems(found)
        return values

    return Parameters(schema=short, convert=convert, rebuild=convert, takes_others=_takes_others(schema, short))


def _takes_others(schema: dict[str, Any], short: dict[str, Any]) -> bool:
    """Whether a name outside `properties` can be meant. If not, it is refused as a misspelling."""
    return (
        any(short.get(key, False) is not False for key in ("additionalProperties", "unevaluatedProperties"))
        or any(key in short for key in _MORE_NAMES)
        or not ("properties" in schema or short["properties"])
        or not set(short.get("required", ())) <= short["properties"].keys()
    )
