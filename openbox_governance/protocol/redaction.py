"""Apply a verdict's `redacted_input` to the caller's values, without changing them."""

import copy
from collections.abc import Mapping, Sequence, Set
from typing import Any

from .factories import model_input
from .values import JsonObject, fields_of, stands_for_bytes


class UnusableRedaction(ValueError):
    """The redaction does not mirror what was sent, so we cannot know what it hides."""


def masked_arguments(args: Mapping[str, Any], sent: JsonObject, redacted: Any) -> JsonObject:
    """Tool arguments, or a model call's `{"prompt": …}`, with the redaction applied."""
    if _is_wrapper(redacted, "input") and ("input" not in sent or _mirrors(redacted["input"], sent)):
        redacted = redacted["input"]
    if isinstance(redacted, list) and redacted:
        redacted = redacted[0]
    if isinstance(redacted, str):
        texts = [key for key, value in sent.items() if isinstance(value, str)]
        if len(texts) != 1:
            raise UnusableRedaction("it is one string, and does not say which argument it replaces")
        redacted = {texts[0]: redacted}
    if redacted is None:
        return dict(args)
    if not isinstance(redacted, dict):
        raise UnusableRedaction("it is not shaped like the input")
    return dict(_merge(args, sent, redacted))


def masked_output(output: Any, sent: Any, redacted: Any) -> Any:
    """A result with the redaction applied."""
    has_own_output = isinstance(sent, dict) and "output" in sent
    if _is_wrapper(redacted, "output") and (not has_own_output or _mirrors(redacted["output"], sent)):
        redacted = redacted["output"]
    if isinstance(redacted, list) and len(redacted) == 1 and not isinstance(sent, list):
        redacted = redacted[0]
    return output if redacted is None else _merge(output, sent, redacted)


def masked_prompt(prompt: str, history: list[Any], sent: JsonObject, redacted: object) -> tuple[str, list[Any]]:
    """A model call's prompt and earlier turns, with the redaction applied."""
    masked = masked_arguments(model_input(prompt, history), sent, redacted)
    text, turns = masked["prompt"], masked.get("history", [])
    if not isinstance(text, str) or not isinstance(turns, list) or len(turns) != len(history):
        raise UnusableRedaction("it is not shaped like the prompt")
    return text, turns


def masked_reply(text: str, data: Sequence[Any], sent: JsonObject, redacted: object) -> tuple[str, Sequence[Any]]:
    """A model's text and structured parts, with the redaction applied."""
    output = sent | {"reply_text": text} | ({"reply_data": data} if data else {})
    masked = masked_output(output, sent, redacted)
    if isinstance(masked, str):
        masked = output | {"reply_text": masked}
    if not isinstance(masked, dict) or not isinstance(masked["reply_text"], str):
        raise UnusableRedaction("it is not shaped like the reply")
    parts = masked.get("reply_data", ())
    if not isinstance(parts, list | tuple) or len(parts) != len(data):
        raise UnusableRedaction("it is not shaped like the reply")
    return masked["reply_text"], parts


def _is_wrapper(redacted: object, key: str) -> bool:
    return isinstance(redacted, dict) and redacted.keys() == {key}


def _mirrors(candidate: object, sent: JsonObject) -> bool:
    if isinstance(candidate, list) and candidate:
        candidate = candidate[0]
    return isinstance(candidate, dict) and bool(candidate) and _has_keys_of(candidate, sent)


def _has_keys_of(redacted: JsonObject, sent: JsonObject) -> bool:
    """A key can be masked too. Then the object comes back whole, though a server may have sorted it."""
    strangers = redacted.keys() - sent.keys()
    return not strangers or (len(redacted) == len(sent) and all("<" in key for key in strangers))


def _merge(original: Any, sent: Any, redacted: object) -> Any:
    """Walk the three together, so that whatever is not masked keeps its Python type."""
    if redacted == sent:
        return original
    if isinstance(sent, dict) and isinstance(redacted, dict):
        if isinstance(original, Mapping):
            return _merge_mapping(original, sent, redacted)
        if (fields := fields_of(original)) is not None:
            if redacted.keys() - sent.keys():
                raise UnusableRedaction("it has a field that was not sent")
            rebuilt = copy.copy(original)
            for name, value in _merge_mapping(fields, sent, redacted).items():
                extra = getattr(rebuilt, "__pydantic_extra__", None) or {}
                if name in extra:
                    extra[name] = value
                else:
                    object.__setattr__(rebuilt, name, value)
            return rebuilt
    if isinstance(sent, list) and isinstance(redacted, list) and len(sent) == len(redacted):
        if isinstance(original, Set | Sequence) and len(original) != len(sent):
            raise UnusableRedaction("the value changed while it was being judged")
        if isinstance(original, Set):
            items = [_merge(*trio) for trio in zip(sorted(original, key=repr), sent, redacted, strict=True)]
            try:
                return frozenset(items) if isinstance(original, frozenset) else set(items)
            except TypeError:
                raise UnusableRedaction("it puts a list or an object in a set") from None
        if isinstance(original, Sequence):
            items = [_merge(*trio) for trio in zip(original, sent, redacted, strict=True)]
            return getattr(original, "_make", tuple)(items) if isinstance(original, tuple) else items
    if isinstance(original, bytes | bytearray) and isinstance(redacted, str):
        if stands_for_bytes(sent):
            raise UnusableRedaction("it masks binary data, which cannot be put back together")
        return redacted.encode()
    return redacted


def _merge_mapping(original: Mapping[Any, Any], sent: JsonObject, redacted: JsonObject) -> dict[Any, Any]:
    strangers = [key for key in redacted if key not in sent]
    if not _has_keys_of(redacted, sent):
        raise UnusableRedaction("it has a field that was not sent")
    if len(original) != len(sent):
        raise UnusableRedaction("the value changed while it was being judged")
    merged = {}
    for (key, value), sent_key in zip(original.items(), sent, strict=True):
        if sent_key in redacted:
            merged[key] = _merge(value, sent[sent_key], redacted[sent_key])
        elif not strangers:
            merged[key] = value
    # Nothing says which key each of these stands for, so none keeps any part of an original.
    merged |= {key: redacted[key] for key in strangers}
    return merged
