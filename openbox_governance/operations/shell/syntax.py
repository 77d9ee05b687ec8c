"""From a syntax tree to commands.

The tree says where each command starts and ends, and how they nest. It can be wrong without holding an error, so the
text between its nodes is checked too, and whatever does not fit makes the script unreadable.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .commands import Command, Pipeline, Script, Unreadable, Word
from .grammar import ParsedText, WorkLimit
from .reasons import TOO_DEEP
from .simple import RESERVED, SimpleCommands
from .words import ParseContext

if TYPE_CHECKING:
    from tree_sitter import Node

_DEEPEST = 24
_MOST_BRACKETS_TRIED = 12
_GAP = re.compile(r"(?:[ \t\n]|\\\n)*+")
_COMMENT = re.compile(r"#[^\n]*")
_KEYWORD_END = re.compile(r"[ \t\n;&|()<>]|\Z")
_JOINERS = frozenset({";", "&", "&&", "||", "|", "|&"})
# The grammar binds `a && b > f | c` wrongly, so these are taken apart and put together again.
_CHAINS = frozenset({"list", "pipeline", "negated_command", "redirected_statement"})
_CLAUSES = frozenset({"elif_clause", "else_clause", "do_group", "case_item"})
_REDIRECTS = frozenset({"file_redirect"})
_SIMPLE = frozenset(
    {"command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments", *_REDIRECTS}
)
_SEPARATORS = frozenset({*RESERVED, "(", ")", ";;", ";&", ";;&"}) - {"!"}


def parse(text: str, *, is_bash: bool, budget: WorkLimit, depth: int = 0) -> Script:
    """The script as far as it can be read. If that is not to its end, its last command is an "unreadable" one."""
    script: Script = []
    try:
        tree = _Tree(text, is_bash, budget, depth)
        tree.fill(script, tree.source.root.children, 0, len(text))
        tree.check_whole()
    except Unreadable as fault:
        script.append(Pipeline([Command("unreadable", why_unreadable=fault.why)]))
    return script


class _Tree:
    def __init__(self, text: str, is_bash: bool, budget: WorkLimit, depth: int) -> None:
        self.source, self._depth = ParsedText(text, budget), depth
        self._context = ParseContext(is_bash, budget, self._inner_script, self._substitution)
        self._simple = SimpleCommands(self.source, self._context)

    def check_whole(self) -> None:
        if self.source.root.has_error or self.source.documents:
            raise Unreadable

    def fill(self, script: Script, nodes: list["Node"], position: int, end: int) -> None:
        """Add the commands that `nodes` stand for, which must be all that there is from `position` to `end`."""
        self._depth += 1
        if self._depth > _DEEPEST:
            raise Unreadable(TOO_DEEP)
        joiner, negated = ";", False
        for node in self._flat(nodes):
            if node.start_byte < position and node.end_byte <= position:
                continue  # a redirection, which was read with its command
            has_break = self._gap(position, node.start_byte)
            joiner = joiner or ";" * has_break
            if node.type == "comment":
                position = self._comment(node)
            elif node.type in _JOINERS:
                joiner, position = node.type, self._operator(node)
                if joiner == "&":
                    script.append(Pipeline([], "&"))
                    joiner = ";"
            elif node.type == "!":
                negated, position = not negated, self._operator(node)
            elif not joiner:
                raise Unreadable
            else:
                command, position = self._command(node)
                if joiner in ("|", "|&") and script:
                    script[-1].commands.append(command)
                else:
                    script.append(Pipeline([command], joiner, negated))
                joiner, negated = "", False
        self._gap(position, end)
        self._depth -= 1

    def _flat(self, nodes: list["Node"], opened: frozenset[str] = _CHAINS) -> Iterator["Node"]:
        waiting = nodes[::-1]
        while waiting:
            self._context.budget.spend()
            node = waiting.pop()
            if node.type in opened:
                waiting += node.children[::-1]
            elif node.has_error:
                raise Unreadable
            elif node.type != "\n":
                yield node

    def _gap(self, start: int, end: int) -> bool:
        """Check that this is only space, and say whether it holds the end of a line."""
        if start > end or not _GAP.fullmatch(self.source.outline, start, end):
            raise Unreadable
        return "\n" in self.source.outline[start:end].replace("\\\n", "")

    def _comment(self, node: "Node") -> int:
        if (found := _COMMENT.match(self.source.outline, node.start_byte)) is None:
            raise Unreadable
        return found.end()

    def _operator(self, node: "Node") -> int:
        text, end = self.source.text, node.end_byte
        if text[node.start_byte : end] != node.type:
            raise Unreadable
        if node.type in RESERVED and not _KEYWORD_END.match(text, end):
            raise Unreadable
        # To a shell these are one longer operator, also with a continued line between them.
        following = text[end : end + 64].replace("\\\n", "")[:1]
        if node.type + following in ("&&", "||", "|&", "&>", ";;", ";&", "((", "!("):
            raise Unreadable
        return end

    def _command(self, node: "Node") -> tuple[Command, int]:
        command, start = Command(), node.start_byte
        if node.type in _SIMPLE:
            return command, self._simple.read(command, start)
        if node.type == "test_command":
            end = self._simple.test(command, start)
        elif self.source.text.startswith("((", start):
            end = self._simple.arithmetic(command, start)
        else:
            end = self._compound(command, node)
        return command, self._simple.read(command, end, only_redirects=True)

    def _compound(self, command: Command, node: "Node") -> int:
        parts, position = list(self._flat(node.children, _CLAUSES)), node.start_byte
        match node.type:
            case "compound_statement":
                command.kind = "group"
            case "subshell":
                command.kind = "subshell"
            case "if_statement":
                command.kind = "branch"
            case "case_statement":
                command.kind, position = "branch", self._simple.case_head(command, position)
            case "while_statement":
                command.kind = "loop"
            case "for_statement" | "c_style_for_statement":
                command.kind, position = "loop", self._simple.for_head(command, position)
            case "function_definition":
                command.kind, (name, position) = "function", self._simple.function_head(position)
                command.words.append(Word.of(name))
            case _:
                raise Unreadable
        return self._bodies(command, parts, position)

    def _bodies(self, command: Command, parts: list["Node"], position: int) -> int:
        """Read what stands between a compound command's keywords."""
        body: list[Node] = []
        in_pattern = parts[0].type == "case"
        for part in parts:
            if part.start_byte < position:
                continue
            if in_pattern and part.type not in ("comment", "esac"):
                self.fill([], body, position, part.start_byte)
                body, in_pattern, position = [], False, self._simple.patterns(command, part.start_byte)
            elif part.type in _SEPARATORS and not part.is_named:
                command.bodies.append([])
                self.fill(command.bodies[-1], body, position, part.start_byte)
                body, in_pattern, position = [], part.type.startswith(";"), self._operator(part)
            else:
                body.append(part)
        if command.kind == "function" and body:
            inner, position = self._function_body(body, position)
            command.bodies.append([Pipeline([inner])])
        elif body:
            raise Unreadable
        return position

    def _function_body(self, nodes: list["Node"], position: int) -> tuple[Command, int]:
        self._gap(position, nodes[0].start_byte)
        command, end = self._command(nodes[0])
        if nodes[-1].end_byte > end:
            raise Unreadable
        return command, end

    def _inner_script(self, text: str) -> Script:
        if self._depth >= _DEEPEST:
            raise Unreadable(TOO_DEEP)
        return parse(text, is_bash=self._context.is_bash, budget=self._context.budget, depth=self._depth + 1)

    def _substitution(self, text: str, bracket: int) -> tuple[Script, int]:
        if text is self.source.text and (node := self.source.substitution(bracket)):
            script: Script = []
            self.fill(script, node.children[1:-1], bracket + 1, node.end_byte - 1)
            return script, node.end_byte
        # The tree does not go into here-documents and some expansions, so parse up to each `)` in turn.
        end = bracket
        for _ in range(_MOST_BRACKETS_TRIED):
            if not (end := text.find(")", end) + 1):
                break
            tree = _Tree(f"a ${text[bracket:end]}", self._context.is_bash, self._context.budget, self._depth + 1)
            if (node := tree.source.substitution(3)) and node.end_byte == len(tree.source.text):
                script = tree._substitution(tree.source.text, 3)[0]
                tree.check_whole()
                return script, end
        raise Unreadable
