"""Checking an approver's edit against a tool's JSON Schema. The schema comes from an agent, so it is not trusted."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .values import JsonObject

# A tool's JSON Schema, or a function that makes it. That is called only if the policy may ask a person.
Schema = Mapping[str, Any] | Callable[[], Mapping[str, Any] | None]
_MOST_CHARACTERS = 100_000
# References can make a small schema take for ever.
_MOST_REFERENCES = 20_000


class _TooInvolved(Exception):
    """The schema was given up on."""


def schema_as_sent(schema: Schema | None) -> JsonObject | None:
    """None if it cannot be had or is very large. A tool must not fail for its description."""
    try:
        text = json.dumps(dict((schema() if callable(schema) else schema) or {}), allow_nan=False)
    except Exception:
        return None
    return (json.loads(text) or None) if len(text) <= _MOST_CHARACTERS else None


def edit_fault(schema: JsonObject | None, before: JsonObject, after: JsonObject) -> str | None:
    """Why the tool cannot take the edited arguments. A fault that the agent's own arguments had is not the edit's.

    None also if the schema cannot be used. The runtime's own check then has the last word, before the tool runs.
    """
    if not schema:
        return None
    try:
        known = {(error.json_path, error.message) for error in _errors(schema, before)}
        error = next((each for each in _errors(schema, after) if (each.json_path, each.message) not in known), None)
    except Exception:  # whatever a broken schema makes the library raise
        return None
    return None if error is None else _sentence(error)


def _errors(schema: JsonObject, args: JsonObject) -> Iterator[Any]:
    import jsonschema
    import referencing

    standard, followed = jsonschema.Draft202012Validator, itertools.count()

    def reference(*arguments: Any) -> Any:
        if next(followed) > _MOST_REFERENCES:
            raise _TooInvolved
        return standard.VALIDATORS["$ref"](*arguments)

    def unless_patterned(keyword: str) -> Any:
        check = standard.VALIDATORS[keyword]
        return lambda *arguments: () if "patternProperties" in arguments[-1] else check(*arguments)

    # Python's patterns can backtrack without end, so none is run.
    skipped = ("pattern", "patternProperties", "unevaluatedProperties", "unevaluatedItems", "$dynamicRef")
    changed = dict.fromkeys(skipped, lambda *_: ()) | {"$ref": reference}
    changed["additionalProperties"] = unless_patterned("additionalProperties")
    checker = jsonschema.validators.extend(standard, changed)
    # With a registry of our own, a reference is never fetched from the network.
    options = {"registry": referencing.Registry(), "format_checker": jsonschema.FormatChecker(["date", "uuid"])}
    errors: Iterator[Any] = checker(_without_dialects(schema), **options).iter_errors(args)
    return errors


def _without_dialects(schema: Any) -> Any:
    """A `$schema` anywhere would bring back the library's own checker for that dialect."""
    if isinstance(schema, dict):
        return {key: _without_dialects(value) for key, value in schema.items() if key != "$schema"}
    return list(map(_without_dialects, schema)) if isinstance(schema, list) else schema


def _sentence(error: Any) -> str:
    """It names the place and what is wanted, and not the value, since the record may keep it."""
    place = error.json_path.removeprefix("$").removeprefix(".") or "the arguments"
    if error.validator in ("required", "additionalProperties"):
        return f"in {place}, {error.message[:200]}"
    if error.validator == "type":
        kinds = error.validator_value
        return f"{place} must be of type {' or '.join(kinds) if isinstance(kinds, list) else kinds}"
    return f'{place} does not meet "{error.validator}": {str(error.validator_value)[:200]}'
