"""Random shell scripts. They name only stand-in programs, and no path that leaves their scratch folder."""

import random

PROGRAMS = ("p", "q", "no")
WRAPPERS = (
    "env",
    "xargs",
    "timeout",
    "nice",
    "nohup",
    "stdbuf",
    "setsid",
    "flock",
    "find",
    "cat",
    "sh",
    "bash",
    "dash",
)
# No `/` or `.`, so that no change to a script can spell a way out of the folder.
NOISE = [*" \t\n\r'\"\\`$(){}[]<>|;#=!*~-&0Eé", "\\\n", "$(", "<<", "\\\\", "\u00a0", "\f", "\U00031840"]
PLAIN = [
    "a",
    "b1",
    "-x",
    "--k=v",
    "é",
    "日本",
    "a#b",
    "1",
    "a=b",
    "%",
    "HEAD~1",
    "{}",
    "a,b",
    "]",
    "if",
    "done",
    "a\rb",
]
QUOTED = ["a b", "", "; p x", "#", "a\nb", "*", "é", ")", "(", "<<E", "} {", " ", "&& q", "> f3", "\t"]
PROSE = ["We don't", 'say "hi', "p hidden", "a ) b", " E", "EE", "\tx", "# c", "é", "", "a\\b", "cost: $ 5", "<<F"]


def quote(text):
    return "'" + text.replace("'", "'\\''") + "'"


class Scripts:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.names = 0

    def script(self):
        return self.lines(2)

    def mutated(self, text):
        for _ in range(self.chance.randint(1, 3)):
            at = self.chance.randrange(len(text) + 1)
            text = text[:at] + self.pick("", self.pick(*NOISE), self.pick(*NOISE)) + text[at + self.pick(0, 0, 1) :]
        return text

    def pick(self, *choices):
        return self.chance.choice(choices)

    def one(self, *makers):
        return self.pick(*makers)()

    def name(self):
        self.names += 1
        return self.names

    def lines(self, depth):
        """Ends with a separator."""
        return "".join(self.line(depth) for _ in range(self.chance.randint(1, 1 + depth)))

    def line(self, depth):
        if self.chance.random() < 0.15:
            return self.documents(depth)
        text = self.pick("", "", "", "", "", "! ") + self.command(depth)
        while self.chance.random() < 0.25:
            text += self.pick(" && ", " || ", " | ", "&&", "|", " &&\n", " \\\n  && ") + self.command(depth - 1)
        return text + self.pick("\n", "\n", "; ", ";", "\n\n", " # it's `p c` \\\n", " & wait\n", "\n# $(p c)\n")

    def documents(self, depth):
        head, bodies = self.pick("p", "cat", "q a"), ""
        for _ in range(self.pick(1, 1, 1, 2)):
            start, dash = self.pick("E", "'E'", '"E"', "\\E", " E", "E''"), self.pick("", "", "-")
            head += f" <<{dash}{start}"
            for _ in range(self.chance.randint(0, 3)):
                bodies += self.pick(*PROSE, self.expansion(0), f"  '{self.expansion(0)}'", "\\$(p c)", "a \\\nb") + "\n"
            bodies += "\t" * len(dash) + "E\n"
        return head + self.pick("", "", " > f1", " | q", " 2>&1 | q b", " && q", "; q", " x") + "\n" + bodies

    def command(self, depth):
        if depth <= 0 or self.chance.random() < 0.55:
            return self.simple(depth)
        return self.one_of(depth - 1, *self.one(self.compound, self.compound, self.nested, self.moving))

    def one_of(self, depth, *forms):
        """A form, with `@L` made lines, `@S` a simple command, `@W` a word and `@Q` a quoted script."""
        fill = {"L": self.lines, "S": self.simple, "W": self.word, "Q": lambda depth: quote(self.lines(depth))}
        first, *rest = self.pick(*forms).split("@")
        return first + "".join(fill[part[0]](depth) + part[1:] for part in rest)

    def compound(self):
        name = f"fn{self.name()}"
        return (
            *("{ @L}", "( @L)", "if @Lthen @Lfi", "if no; then @Lelif p; then @Lelse @Lfi", "{ @L} > f2"),
            *("for i in 1 @W; do @Ldone", "while no; do @Ldone", "until p; do @Ldone < f0", "for i in 1 2\ndo @Ldone"),
            *("case @W in a|b) @L;; *) @L;; esac", "case a in\n(a) @S;;\nesac", "[ @W = a ]", "[[ -n @W ]]"),
            *(f"{name}() {{ @L}}; {name}", f"{name}() {{ @L}}; cd d; {name}", "[[ a < b && -n @W ]]"),
        )

    def nested(self):
        end = f"S{self.name()}"
        return (
            *("sh -c @Q", "bash -ec @Q", "dash -c -- @Q x", "eval @Q", "( trap @Q EXIT; p )", "echo @Q | sh"),
            *("printf '%s\\n' @Q | bash", "env -C d sh -c @Q", "flock lock -c @Q", "bash <<< @Q", "p | xargs sh -c @Q"),
            *(f"{{ sh <<'{end}'\n@L\n{end}\n}}", f"{{ cat <<'{end}' | bash -s\n@L\n{end}\n}}"),
            *("find f0 -exec p {} @W \\;", "find f0 -exec q {} + -exec sh -c @Q ';'", "echo a | xargs -I% p %b @W"),
        )

    def moving(self):
        forms = ("cd d", "cd d && @S > f1", "cd gone", "cd gone || @S >f2", "(cd d; p > f3)", "cd link", "cd d | p")
        return (*forms, "cd d || exit 1", "command cd d", "! cd d", "cd d 2>&1")

    def simple(self, depth):
        words = [self.pick(*[""] * 12, "A=1", f"v={self.word(depth)}", ">f1"), self.launcher(), self.program()]
        words += [self.word(depth) for _ in range(self.chance.randint(0, 3))]
        if self.chance.random() < 0.3:
            redirect = self.pick(">f1", "> f2", ">>f3", "2>f1", "2>&1", "<f0", ">| 'f 4'", "3<>f2", "> to_f", ">&2")
            words.insert(self.chance.randint(3, len(words)), self.pick(*[redirect] * 9, "&>f1", "0<f0", '>"f$v"'))
        return self.pick(" ", " ", " ", "\t", " \\\n ").join(filter(None, words))

    def launcher(self):
        launchers = ("env", "env -u X B=2", "timeout -s INT 9", "nice -n 1", "nohup", "stdbuf -oL", "setsid -w")
        return self.pick(*[""] * 30, *launchers, "command", "time", "xargs", "env -S 'nice -1'", "flock -s shared")

    def program(self):
        name = self.pick(*PROGRAMS)
        return self.pick(*[name] * 20, f"'{name}'", f'"{name}"', f"\\{name}", f"{name}''", f"\\\n{name}", "n\\o")

    def word(self, depth):
        return "".join(self.part(depth) for _ in range(self.pick(1, 1, 1, 2)))

    def part(self, depth):
        return self.one(
            *[lambda: self.pick(*PLAIN)] * 5,
            lambda: quote(self.pick(*QUOTED, "$(p c)", "`p c`", "\\", '"')),
            lambda: '"' + self.pick(*QUOTED, "'", '\\"', "\\$(p c)", "\\\\", "\\a", "a\\\nb", "$ ") + '"',
            lambda: self.pick("\\;", "\\ ", "\\'", "\\\\", "\\#", "\\$v", "f*", "{a,b}", "$'a\\tb'", "f[0]", "a\\\nb"),
            lambda: self.expansion(depth),
            lambda: f'"{self.pick("", "a ")}{self.expansion(depth)}"',
        )

    def expansion(self, depth):
        flat = ("$v", "${v}", "${#v}", "$((1 + 2))", "$((n << 1))", "$(p e)", "`q e`", "${u:-$(p d)}", "${v#$(q d)}")
        rare = ("${u:-`p f`}", '${u:-"$(p g)"}', "`p \\`q h\\``", "$(echo a  b)", "$(cat <<'E'\nDon't p\nE\n)")
        deep = ("$( @L)", "$(@S)", "${u:-$(@S)}", "$(@S)") if depth > 0 else ()
        hard = ("${u:-'$(p i)'}", "$(( $(p j) + 1 ))", "<(p k)", "$(case a in a) p l;; esac)", "${v%`p m`}")
        return self.one_of(depth - 1, *flat, *flat, *rare, *deep, *deep, self.pick(*hard))
