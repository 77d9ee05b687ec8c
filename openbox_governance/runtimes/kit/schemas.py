"""Tools whose schema wants a real value, such as an address, where the model has only its placeholder.

Such a call is judged before it is validated. It is validated once its values are back, and runs only if that changes
nothing that was judged.
"""

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from ...governance import Governance
from ...protocol.values import Unjudgeable, to_json
from ...run.placeholders import placeholder_in
from .scopes import current_run

_ON_TEXT = ("pattern", "minLength", "maxLength", "not")
_HOLD_DATA = ("const", "default", "enum", "examples")
_HOLD_NAMES = ("properties", "patternProperties", "$defs", "definitions")
_MOST_REFERENCES = 32


def restores(governance: Governance) -> bool:
    """Whether the current run's policy has reversible masks."""
    run = current_run(governance)
    return run is not None and run.restores


def awaits_values(governance: Governance, args: object) -> bool:
    """Whether the gate may yet put a value in the place of a placeholder in these arguments."""
    with contextlib.suppress(Unjudgeable):  # the gate refuses them, and says why
        return restores(governance) and placeholder_in(args) is not None
    return False


def loosened(schema: Any) -> Any:
    """A JSON Schema without the limits on text that a placeholder could fail."""
    if isinstance(schema, list | tuple):
        return list(map(loosened, schema))
    if not isinstance(schema, Mapping):
        return schema
    loose = {}
    for key, value in schema.items():
        if key in _HOLD_NAMES and isinstance(value, Mapping):
            loose[key] = {name: loosened(each) for name, each in value.items()}
        elif key not in _ON_TEXT:
            # Choices that differed only in their patterns now overlap.
            loose["anyOf" if key == "oneOf" else key] = value if key in _HOLD_DATA else loosened(value)
    return loose


def with_defaults(args: Any, schema: Any, root: Any = None) -> Any:
    """Arguments that could not be validated yet, with the defaults that the tool will add, so that rules see them."""
    root = schema if root is None else root
    schema = _resolved(schema, root)
    if isinstance(args, list):
        return [with_defaults(item, schema.get("items", {}), root) for item in args]
    if not isinstance(args, Mapping):
        return args
    fields = schema.get("properties", {})
    filled = {name: with_defaults(value, fields.get(name, {}), root) for name, value in args.items()}
    left_out = {name: field for name, field in fields.items() if name not in args and isinstance(field, Mapping)}
    return filled | {name: copy.deepcopy(field["default"]) for name, field in left_out.items() if "default" in field}


def _resolved(schema: Any, root: Any) -> Mapping[str, Any]:
    """What a local reference names, or the one choice of an optional value."""
    for _ in range(_MOST_REFERENCES):
        if not isinstance(schema, Mapping):
            break
        choices = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
        if "$ref" in schema:
            schema = root.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/"))
        elif len(choices) == 1:
            schema = choices[0]
        else:
            return schema
    return {}


def changed_arguments(given: Mapping[str, Any], parsed: Mapping[str, Any]) -> list[str]:
    """The names of the arguments that a tool's schema added, dropped or gave another value."""
    before, after = to_json(given), to_json(parsed)
    shared = before.keys() & after.keys()
    return sorted(name for name in before | after if name not in shared or not _is_same(before[name], after[name]))


def require_as_judged(judged: Mapping[str, Any], parsed: Mapping[str, Any]) -> None:
    """Raise unless validation left the arguments as they were judged. The model can mend the call from the error."""
    fault = PydanticCustomError("changed", "the tool would add, drop or convert it; give it in full, in its own type")
    faults = [InitErrorDetails(type=fault, loc=(name,), input=None) for name in changed_arguments(judged, parsed)]
    if faults:
        raise ValidationError.from_exception_data("arguments", faults, hide_input=True)


def _is_same(judged: Any, parsed: Any) -> bool:
    if isinstance(judged, dict) and isinstance(parsed, dict):
        return judged.keys() == parsed.keys() and all(_is_same(judged[key], parsed[key]) for key in judged)
    if isinstance(judged, list) and isinstance(parsed, list):
        return len(judged) == len(parsed) and all(map(_is_same, judged, parsed))
    if isinstance(judged, str) and "@" in judged:
        # `EmailStr` writes the domain in lower case. It is the same address, and no model could mend it.
        name, _, domain = judged.rpartition("@")
        return parsed in (judged, f"{name}@{domain.lower()}")
    return bool(judged == parsed)


def faults_in(error: ValidationError) -> str:
    """For the model. It leaves out the input, which holds the values."""
    faults = (f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}" for each in error.errors())
    return f"The arguments are not valid. {'; '.join(faults)}"
