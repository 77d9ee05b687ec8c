"""The files that `find` hands to another program, as globs that match at least those files."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase

from .commands import WILD, Command, Word
from .patterns import EVERY_DEPTH

PIPED = "|"
"""The source of a word that stands for what `xargs` reads. No word of a script has it."""
_ELSEWHERE = frozenset({"-L", "-H", "-follow", "-files0-from"})
_BRANCHES = frozenset({"-o", "-or", ",", "("})
# Tests that only narrow the search, with their values, so that `find` prints nothing but names.
_ONLY_NAMES = re.compile(r"(?:(?:-(?:i?name|i?path|type|m(?:ax|in)depth)\n.*|!|-not|-o|[()]|-print0?)\n)*")
_PLAIN_NAME = re.compile(r"[^][\\/]+")


def found_by(args: list[Word]) -> tuple[str, ...]:
    """Takes the arguments of `find` up to an action. Gives nothing if they are not all known."""
    roots, tests = _split(args)
    if not roots and tests and re.match(r"-[PDO-]", tests[0]):  # an option, with the roots after it
        return ()
    if any(word.text is None for word in args) or _ELSEWHERE.intersection(tests):
        return ()
    name = "*"
    if _is_one_test_of_the_name(tests) and _PLAIN_NAME.fullmatch(given := tests[tests.index("-name") + 1]):
        name = given
    glob = re.sub(r"[*?]", f"{WILD}\\g<0>", name)
    return tuple(form for root in roots or ["."] for form in _forms(root, glob, name))


def with_found_files(commands: list[Command]) -> list[Command]:
    """A pipeline in which a plain `xargs` after a plain `find` has the files as its last word."""
    if len(commands) < 2 or any(each.kind != "simple" or not each.words for each in commands[:2]):
        return commands
    find, xargs = commands[:2]
    rest = [word.text for word in xargs.words[1:] if word.text not in ("-0", "-r")]
    is_plain = (
        (find.words[0].text, xargs.words[0].text) == ("find", "xargs")
        and all((each.descriptor, each.target.text) == (2, "/dev/null") for each in find.redirects + xargs.redirects)
        and bool(rest and rest[0] and not rest[0].startswith("-"))
        and _ONLY_NAMES.fullmatch("".join(f"{test}\n" for test in _split(find.words[1:])[1]))
    )
    if not (is_plain and (forms := found_by(find.words[1:]))):
        return commands
    files = Word(None, single=False, source=PIPED, forms=forms)
    return [find, replace(xargs, words=[*xargs.words, files]), *commands[2:]]


def _split(args: list[Word]) -> tuple[list[str], list[str]]:
    texts = [word.text or "" for word in args]
    count = next((index for index, text in enumerate(texts) if text.startswith(("-", "!", "("))), len(texts))
    return texts[:count], texts[count:]


def _is_one_test_of_the_name(tests: list[str]) -> bool:
    """Whether every file that is found has passed the first `-name`."""
    if "-name" not in tests[:-1] or _BRANCHES.intersection(tests):
        return False
    before = tests[: tests.index("-name")]
    return bool(
        re.fullmatch(r"(?:(?:-not |! )?-(?:type|m(?:ax|in)depth|path) \S+ )*", "".join(f"{t} " for t in before))
    )


def _forms(root: str, glob: str, name: str) -> list[str]:
    """A root is tested too, and may be a file."""
    own = [root] if fnmatchcase(root.rstrip("/").rpartition("/")[2], name) else []
    return [*own, f"{root}/{EVERY_DEPTH}/{glob}"]
