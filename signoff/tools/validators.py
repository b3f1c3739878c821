"""Validators of JSON Schemas of any draft, for tools' parameters and for structured answers."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any


def validator_of(schema: dict[str, Any], *, check_formats: bool = False) -> Any:
    """A validator of the draft that the schema names, or a `ValueError` that says what is wrong with the schema.

    One that names no draft is read as the newest that it fits. A reference that leads out of it is never fetched.
    """
    import jsonschema
    from referencing import Registry

    drafts = [jsonschema.Draft202012Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator]
    if isinstance(schema.get("$schema"), str):
        drafts.insert(0, jsonschema.validators.validator_for(schema, default=drafts[0]))  # type: ignore[arg-type]
    formats = jsonschema.FormatChecker(())
    formats.checks("regex", raises=re.error)(lambda pattern: not isinstance(pattern, str) or bool(_search(pattern)))
    errors = []
    for draft in drafts:
        try:
            draft.check_schema(schema, format_checker=formats)
        except jsonschema.SchemaError as error:
            errors.append(error)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        else:
            # With `$schema` left in, a reference to the root would switch back to the library's own keywords.
            rules = {key: schema[key] for key in schema if key != "$schema"}
            checker = draft.FORMAT_CHECKER if check_formats else None
            return _corrected(draft)(rules, registry=Registry(), format_checker=checker)
    raise ValueError(errors[0].message)


@lru_cache(maxsize=1024)
def _search(pattern: str) -> Callable[[str], object]:
    r"""A search for the pattern, or `re.error`. JSON Schema's patterns are JavaScript's, such as `\p{L}`."""
    try:
        return re.compile(pattern).search
    except re.error:
        import regress

        for flags in ("u", ""):
            with suppress(regress.RegressError):
                return regress.Regex(pattern, flags).find
        raise


@cache
def _corrected(draft: Any) -> Any:
    """The draft's validator, with JavaScript's patterns and with 19.99 as a multiple of 0.01."""
    from jsonschema import ValidationError, validators

    def pattern(validator: Any, wanted: str, value: Any, schema: Any) -> Iterator[Exception]:
        if isinstance(value, str) and not _search(wanted)(value):
            yield ValidationError(f"{value!r} does not match {wanted!r}")

    def multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Iterator[Exception]:
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
            yield ValidationError(f"{value!r} is not a multiple of {step}")

    def pattern_properties(validator: Any, rules: dict[str, Any], value: Any, schema: Any) -> Iterator[Exception]:
        for wanted, rule in rules.items() if isinstance(value, dict) else ():
            for name in filter(_search(wanted), value):
                yield from validator.descend(value[name], rule, path=name, schema_path=wanted)

    def other_properties(keyword: str) -> Callable[..., Iterator[Exception]]:
        def check(validator: Any, rule: Any, value: Any, schema: Any) -> Iterator[Exception]:
            # The library matches `patternProperties` with Python's `re`, so it gets the matching names as properties.
            if isinstance(value, dict) and "patternProperties" in schema:
                schema = dict(schema)
                matched = {name: True for it in schema.pop("patternProperties") for name in filter(_search(it), value)}
                schema["properties"] = matched | schema.get("properties", {})
            with suppress(re.error):  # a JavaScript pattern in a subschema of `unevaluatedProperties` goes unchecked
                yield from draft.VALIDATORS[keyword](validator, rule, value, schema)

        return check

    keywords = {"pattern": pattern, "multipleOf": multiple_of, "patternProperties": pattern_properties}
    others = {name: other_properties(name) for name in ("additionalProperties", "unevaluatedProperties")}
    known = {name: check for name, check in (keywords | others).items() if name in draft.VALIDATORS}
    return validators.extend(draft, known)  # type: ignore[no-untyped-call]
