"""What a coding agent's own tools are about to do, as the spans that `operations` reads."""

import fnmatch
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..protocol.values import JsonObject, to_json
from .formats import Unreadable

_URL = re.compile(r"https?://\S+", re.IGNORECASE)
_PATCHED = re.compile(r"^\s*\*\*\* (Add File|Update File|Delete File|Move to):(.*)$", re.MULTILINE)
_BRACES = re.compile(r"\{([^{}]*)\}")
# A search is judged on this many of its files, the nearest first, out of this many that are looked at.
_MOST_FILES, _MOST_SEEN = 200, 5000
_NOT_SEARCHED = frozenset({".git", ".venv", "node_modules", "__pycache__"})


@dataclass(frozen=True, slots=True)
class _Call:
    tool: str
    args: JsonObject
    cwd: str
    sees_files: bool

    def text(self, *names: str, default: str | None = None) -> str:
        """The first of these arguments that is given."""
        value = next((self.args[name] for name in names if self.args.get(name) not in (None, "")), default)
        if not isinstance(value, str):
            raise Unreadable(f'the call of {self.tool} has no text under "{names[0]}"')
        return value

    def texts(self, *names: str) -> list[str]:
        values = [self.args.get(name) for name in names]
        listed = [item for value in values for item in (value if isinstance(value, list) else [value])]
        return [item for item in listed if isinstance(item, str) and item]

    def path(self, given: str, *, follow: bool = True) -> str | None:
        """None if it cannot be known."""
        given = os.path.expanduser(given) if self.sees_files else given
        path = os.path.join(self.cwd, given)
        if "\0" in path or not os.path.isabs(path) or (given.startswith("~") and not self.sees_files):
            return None
        if not self.sees_files:
            return os.path.normpath(path)
        parent, name = os.path.split(path)
        return os.path.realpath(path) if follow else os.path.join(os.path.realpath(parent), name)


def work_of(tool: str, args: JsonObject, cwd: str, *, sees_files: bool) -> list[JsonObject]:
    """It is empty for a tool that we do not know, such as an MCP server's, which is judged as a tool call alone."""
    describe = _TOOLS.get(tool)
    spans: list[JsonObject] = to_json(list(describe(_Call(tool, args, cwd, sees_files)))) if describe else []
    return spans


def _shell(call: _Call) -> Iterator[JsonObject]:
    named = os.path.join(call.cwd, call.text("workdir", "dir_path", "directory", default=""))
    words = call.args.get("command")
    if not (isinstance(words, list) and words and all(isinstance(word, str) for word in words)):
        words = ["pwsh" if call.tool == "PowerShell" else "bash", "-c", call.text("command", "cmd")]
    from ..operations.spans import process_fields  # the shell's grammar is slow to load

    cwd = os.path.normpath(named) if os.path.isabs(named) and "\0" not in named else None
    env = {**os.environ, "PWD": cwd or ""} if call.sees_files else {}
    fields = process_fields(words[0], words[1:], cwd, env, has_disk=call.sees_files)
    yield {"hook_type": "function_call", "module": "subprocess", **fields}
    # Codex applies a patch itself when a script hands one to `apply_patch`.
    if "apply_patch" in (script := " ".join(words)) or "applypatch" in script:
        is_moved = re.search(r"\bcd\s", script.partition("*** Begin Patch")[0])
        yield from _patched_files(_Call(call.tool, {}, "" if is_moved else named, call.sees_files), script)


def _monitor(call: _Call) -> Iterator[JsonObject]:
    return _shell(call) if "command" in call.args else iter(())


def _skill(call: _Call) -> Iterator[JsonObject]:
    from .skills import commands_of  # few calls need it

    if call.sees_files:
        for command in commands_of(call.text("skill"), call.text("args", default=""), call.cwd):
            yield from _shell(_Call("Bash", {"command": command}, call.cwd, call.sees_files))


def _file(operation: str, path: str | None) -> JsonObject:
    return {"hook_type": "file_operation", "file_operation": operation, "file_path": path}


def _on_file(*operations: str) -> Callable[[_Call], Iterator[JsonObject]]:
    def describe(call: _Call) -> Iterator[JsonObject]:
        given = call.text("file_path", "notebook_path", "absolute_path", "path")
        # An agent may trim the name, and take `..` out before or after it follows links.
        readings = (given, given.strip(), os.path.normpath(given))
        return (_file(each, path) for path in dict.fromkeys(map(call.path, readings)) for each in operations)

    return describe


def _patch(call: _Call) -> Iterator[JsonObject]:
    if not (spans := list(_patched_files(call, call.text("command", "input", "patch")))):
        raise Unreadable("the patch names no file")
    return iter(spans)


def _patched_files(call: _Call, patch: str) -> Iterator[JsonObject]:
    updated = ""
    for verb, rest in _PATCHED.findall(patch):
        name = rest.strip()
        if verb == "Update File":
            updated = name
            yield _file("read", call.path(name))
        if verb in ("Delete File", "Move to"):
            yield _file("delete", call.path(updated if verb == "Move to" else name, follow=False))
        if verb != "Delete File":
            yield _file("write", call.path(name))


def _listing(call: _Call) -> Iterator[JsonObject]:
    yield _file("read", call.path(call.text("path", "dir_path", default=".")))


def _search(call: _Call) -> Iterator[JsonObject]:
    """A search of the whole working directory is judged as that folder, or one secret in it would stop them all."""
    root = call.path(call.text("path", "dir_path", default="."))
    yield _file("read", root)
    globs = [each for text in call.texts("glob", "include", "include_pattern") for each in _globs_in(text)]
    if root is not None and call.sees_files and (globs or root != call.path(".")):
        yield from (_file("read", path) for path in _files_below(root, globs))


def _read_many(call: _Call) -> Iterator[JsonObject]:
    for pattern in (each for text in call.texts("include", "paths") for each in _without_braces(text)):
        fixed = re.split(r"[*?\[]", pattern)[0]
        root = call.path(pattern if fixed == pattern else os.path.dirname(fixed))
        yield _file("read", root)
        if root is not None and call.sees_files:
            yield from (_file("read", path) for path in _files_below(root, [] if fixed == pattern else [pattern]))


def _globs_in(text: str) -> list[str]:
    globs = (each for whole in _without_braces(text) for each in re.split(r"[\s,]+", whole))
    return [each for each in globs if each and not each.startswith("!")]


def _without_braces(pattern: str) -> list[str]:
    if pattern.count(",") > 32 or pattern.count("{") > 3:
        return ["*"]
    if (found := _BRACES.search(pattern)) is None:
        return [pattern]
    before, after = pattern[: found.start()], pattern[found.end() :]
    return [each for choice in found[1].split(",") for each in _without_braces(before + choice + after)]


def _files_below(root: str, globs: list[str]) -> Iterator[str]:
    """Only a glob's last part is matched, which may give more files than the search reads."""
    names = [os.path.basename(each).lower() or "*" for each in globs] or ["*"]
    folders, seen, given = deque([root]), 0, 0
    while folders and seen < _MOST_SEEN:
        try:
            entries = sorted(os.scandir(folders.popleft()), key=lambda entry: entry.name)
        except OSError:  # it is a file, or the search cannot read it either
            continue
        seen += len(entries)
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.extend([] if entry.name in _NOT_SEARCHED else [entry.path])
            elif any(fnmatch.fnmatchcase(entry.name.lower(), name) for name in names):
                yield os.path.realpath(entry.path) if entry.is_symlink() else entry.path
                if (given := given + 1) == _MOST_FILES:
                    return


def _fetch(call: _Call) -> Iterator[JsonObject]:
    """Gemini CLI finds the addresses in a prompt. If we find none, the address is unknown."""
    in_prompt = _URL.findall(call.text("prompt", default="")) if call.tool == "web_fetch" else []
    urls: list[str | None] = [*call.texts("url"), *in_prompt]
    return ({"hook_type": "http_request", "http_method": "GET", "http_url": url} for url in urls or [None])


# No name means one thing to one agent and something else to another.
_TOOLS: dict[str, Callable[[_Call], Iterator[JsonObject]]] = {
    name: describe
    for names, describe in (
        ("Bash PowerShell shell shell_command exec_command run_shell_command", _shell),
        ("Monitor", _monitor),
        ("Skill", _skill),
        ("Read read_file view_image", _on_file("read")),
        ("Write write_file", _on_file("write")),
        ("Edit MultiEdit NotebookEdit replace", _on_file("read", "write")),
        ("apply_patch", _patch),
        ("Glob LS glob list_directory list_dir", _listing),
        ("Grep grep_search search_file_content grep_files", _search),
        ("read_many_files", _read_many),
        ("WebFetch web_fetch", _fetch),
    )
    for name in names.split()
}
