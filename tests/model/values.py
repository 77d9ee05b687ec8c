"""The values that a step hands to both the reference model and the product, and what is compared afterwards."""

from dataclasses import dataclass, field, fields

PEOPLE = ("ann", "bob", "cat", "dan")
# With single sign-on, Dan signs in and the provider puts him in finance. The others have linked keys, and one more key
# is named as Ann's address and linked to nobody.
SIGNS_IN, PROVIDER_GROUP, UNLINKED = "dan", "finance", "key:ann"
# The agent that a server may have a second policy file for.
HAS_OWN_FILE = "support"
# The customers' addresses, which a policy may mask.
KIM, LEE, MAX = ADDRESSES = ("kim@customer.example", "lee@customer.example", "max@customer.example")
# What `find` returns, by number. The last is text from outside that names a placeholder.
PAGES = (*ADDRESSES, "<EMAIL_ADDRESS_1>")
# The conditions that a rule about `send` may have.
TO_LEE, MASK_IN_NOTE = f'args.to == "{LEE}"', "has_placeholder(args.note)"


class Value:
    def __repr__(self):
        """Without its defaults, so that a failing example is short."""
        given = [each.name for each in fields(self) if getattr(self, each.name) != each.default]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in given)})"

    def _repr_pretty_(self, printer, _):
        printer.text(repr(self))


@dataclass(frozen=True, repr=False)
class Limit(Value):
    most: int
    sums: bool = False  # of `args.amount`; otherwise it counts calls
    per_customer: bool = False
    window: int | None = None

    def amount(self, value):
        return value if self.sums else 1


@dataclass(frozen=True, repr=False)
class Approvers(Value):
    groups: tuple[str, ...]
    count: int = 1
    not_requester: bool = False


@dataclass(frozen=True, repr=False, order=True)
class Rule(Value):
    id: str
    tool: str
    verdict: str
    over: int | None = None  # when `args.amount` is above this
    after: str | None = None
    limit: Limit | None = None
    expires: int | None = None
    shadow: bool = False
    approvers: Approvers | None = None
    when: str | None = None


@dataclass(frozen=True, repr=False)
class Policy(Value):
    rules: list[Rule]
    default: str = "allow"
    budgets: dict[str, int] = field(default_factory=dict)
    groups: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # The arguments of `send` in which addresses are restored, as they are in replies. With None they are not masked.
    restores: tuple[str, ...] | None = None


@dataclass(frozen=True, repr=False)
class Start(Value):
    """How a run begins. Its first model call uses `tokens`. `caught` is whether its parent's tool catches a halt."""

    run: int = 0
    session: str | None = None
    customer: int = 1
    can_pause: bool = False
    tokens: int = 10
    caught: bool = False
    requester: str = "eve"
    prompt: str = "Help."

    @property
    def agent(self):
        """Its identity. A server keeps each key's sessions apart, so no two agents share one here."""
        return "sales" if self.session == "b" else "support"


@dataclass(frozen=True, repr=False)
class Call(Value):
    """`pay` takes `value` as its amount, and `ship` takes it inside a plain object. `delegate` opens a sub-agent.

    `find` returns that one of `PAGES`. `send` takes it as the pair `to` and `note`, and returns the `to` that it got.
    """

    tool: str
    value: int | tuple[str, str] = 0
    catches: bool = False
    number: int = 0
    run: int = 0

    def shown(self, value):
        """The arguments as an approver sees them."""
        if self.tool == "send":
            return {"to": value[0], "note": value[1]}
        return {"pay": {"amount": value}, "find": {"page": value}, "ship": {"order": "<Order>"}}.get(self.tool, {})


@dataclass(frozen=True, repr=False)
class Grant(Value):
    """For a rule, or for one call of `tool` with `value`."""

    rule: str | None = None
    tool: str | None = None
    value: int = 0
    session: str | None = None
    minutes: int | None = None
    by: str = "ann"


@dataclass(frozen=True, repr=False)
class Yes(Value):
    """A vote on a call's request. It may change the value to `edit`, and add a grant for the "call" or the "rule"."""

    by: str
    revision: int | None = None
    edit: int | tuple[str, str] | None = None
    grant: str | None = None
    minutes: int | None = None


@dataclass(frozen=True, repr=False)
class Freeze(Value):
    """With no selector, it stops everything."""

    agent: str | None = None
    tool: str | None = None
    customer: int | None = None


@dataclass
class View:
    ran: list  # (call, tool, value), in order
    refused: dict  # by call: (how, rule)
    waiting: dict  # by call: (arguments, revision, where each rule stands)
    runs: dict  # by run: its state
    resumable: set  # the paused runs that wait for no decision
    grants: list  # (rule, tool), oldest first
    freezes: list  # oldest first
    taken: list  # for each vote so far, whether it was taken
    read: dict  # by run or call: the prompt or the result, as the model got it

    def differences(self, expected):
        """For each part that differs, what only this view has and what only the expected one has."""
        found = {}
        for name, part in vars(self).items():
            if part != (other := getattr(expected, name)):
                mine, theirs = (list(each.items() if isinstance(each, dict) else each) for each in (part, other))
                found[name] = [one for one in mine if one not in theirs], [one for one in theirs if one not in mine]
        return found
