"""A Redis command as one line of text, which names its keys and leaves out its values and passwords."""

import re
from collections.abc import Container, Sequence

# Every argument of these is a key or a channel.
_ONLY_KEYS = {
    *("DEL", "UNLINK", "EXISTS", "TOUCH", "WATCH", "MGET", "RENAME", "RENAMENX", "COPY", "MOVE", "SWAPDB"),
    *("SDIFF", "SINTER", "SUNION", "SDIFFSTORE", "SINTERSTORE", "SUNIONSTORE", "PFCOUNT", "PFMERGE", "BITOP"),
    *("BLPOP", "BRPOP", "BZPOPMIN", "BZPOPMAX", "LMOVE", "BLMOVE", "RPOPLPUSH", "BRPOPLPUSH"),
    *("LMPOP", "BLMPOP", "ZMPOP", "BZMPOP", "ZDIFF", "ZINTER", "ZUNION", "ZDIFFSTORE", "ZINTERSTORE", "ZUNIONSTORE"),
    *("XREAD", "XREADGROUP", "SCAN", "SORT", "SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE"),
}
_NO_KEY = {"AUTH", "HELLO", "ECHO", "PING"}
# These begin with two keys, or with a subcommand and its subject. Any other command begins with one key.
_TWO_NAMES = {"SMOVE", "ZRANGESTORE", "ACL", "CONFIG", "MEMORY", "OBJECT", "SCRIPT", "XGROUP", "XINFO"}
# A script, the number of its keys, the keys, and then values.
_SCRIPTS = {"EVAL", "EVAL_RO", "EVALSHA", "EVALSHA_RO", "FCALL", "FCALL_RO"}

_BARE = re.compile(r"""[^\s"'\\;]+""")
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"?')


def command_text(command: Sequence[bytes]) -> str:
    """`SET greeting ?`. A name with a space or a quote in it is quoted, so that it cannot pass for a command."""
    verb, arguments = _word(command[0]).upper(), command[1:]
    shown = _names_at(verb, arguments)
    return " ".join([verb, *(_word(argument) if at in shown else "?" for at, argument in enumerate(arguments))])


def without_quoted(text: str) -> str:
    """Scripts are quoted, and may have values written in them."""
    return _QUOTED.sub("?", text)


def _names_at(verb: str, arguments: Sequence[bytes]) -> Container[int]:
    if verb in _ONLY_KEYS:
        return range(len(arguments))
    if verb in ("MSET", "MSETNX"):
        return range(0, len(arguments), 2)
    if verb in _SCRIPTS and len(arguments) > 1 and arguments[1].isdigit():
        return range(2 + int(arguments[1][:9]))
    return range(0 if verb in _NO_KEY else 2 if verb in _TWO_NAMES else 1)


def _word(argument: bytes) -> str:
    text = argument.decode(errors="backslashreplace")
    if text.isprintable() and _BARE.fullmatch(text):
        return text
    escaped = (letter if letter.isprintable() and letter != "\\" else ascii(letter)[1:-1] for letter in text)
    return '"{}"'.format("".join(escaped).replace('"', '\\"'))
