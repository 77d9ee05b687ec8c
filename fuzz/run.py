"""Fuzz one reader with atheris: `python fuzz/run.py policy|condition|verdict|redactor -max_total_time=60`.

Each target raises when its property fails. Keep what it finds in tests/faults/test_fuzz_findings.py.
"""

import json
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["openbox_governance"]):
    from openbox_governance.policy import PolicyError, Unscannable, load_policy_text
    from openbox_governance.policy.conditions import Bindings, Condition, InvalidCondition, Undecidable
    from openbox_governance.policy.redaction.redactor import BUILT_IN, Redactor
    from openbox_governance.protocol.polls import read_status
    from openbox_governance.protocol.verdicts import Unanswered, read_verdict

POLICIES = [
    "version: 1\ndefault: block\nmode: shadow\ntools: {a: {labels: [private]}}\nrequire_context: [session_id]",
    "rules:\n- {id: r, tool: [a, 'b*'], after: c, when: 'args.n > 1 && vouched(args.to)', verdict: block}",
    "rules:\n- {id: r, tool: a, limit: {sum: args.n, per: context.c, window: 24h, max: 2.5}, verdict: halt}",
    "rules:\n- id: r\n  event: http\n  when: http.host.matches('^a+$')\n  verdict: require_approval\n  expires: 1h",
    "budgets: {tokens: 5, tool_calls: 4, cost_usd: 1.0, seconds: 600, depth: 3}",
    "redact:\n- find: [email, card, {name: n, pattern: 'a[0-9]{2,4}(b|c)'}]\n  in: [record, prompt]",
]
CONDITIONS = [
    "args.s.split('@', 2)[1].trim().substring(0, 3) in ['a', null] || args.l.exists(x, x % 2u > -1.5e3)",
    "timestamp(args.t).getHours('Europe/Paris') > int(duration('1h30.5m').getMinutes()) ? {1: b'\\x00'}[1] : 0x1F",
    r"args.s.matches(r'(?xi) \<(?<n>a|b){2,1500} [a-z&&[^\p{Lu}]] \u{41}') && matches(args.t, args.s)",
]
ARGUMENTS = {"s": "kim@example.com", "l": [1, None, 2.5, "a", {"a": []}], "t": "2030-01-01T00:00:00Z"}
TEXTS = [
    "ann@example.com 4111 1111 1111 1111 GB82 WEST 1234 5698 7654 32",
    "078-05-1120 +1 415 555 2671 10.1.2.3 2001:db8::1 <EMAIL> ann%40example.com \uff14\u200b",
    "password=hunter2hunter2 Bearer abcdefghijklmnopqrstuvwx https://u:p@example.com",
]
KEYS = ["verdict", "action", "reason", "metadata", "guardrails_result", "guardrails", "validation_passed", "reasons"]
KEYS += ["constraints", "rule_id", "approval_expiration_time", "expired", "halted", "approved_input"]
ATOMS = [None, True, False, 0, 1e999, "", "allow", " Allow", "continue", "constrain", "block", "stop", "halt"]
ATOMS += ["require-approval", "2020-01-01T00:00:00Z", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"]
REDACTOR = Redactor(BUILT_IN.values())


def policy(data):
    """A policy loads, or raises PolicyError."""
    try:
        load_policy_text(data.decode(errors="surrogateescape"))
    except PolicyError as error:
        assert str(error)


def condition(data):
    """A condition is refused at load, has a value, or is undecidable."""
    names = frozenset({"args"})
    with suppress(InvalidCondition, Undecidable):
        Condition(data.decode(errors="surrogateescape"), names).value(Bindings({"args": ARGUMENTS}, names, bool))


def verdict(data):
    """A reply is read, or raises Unanswered. Nothing is allowed without a word that allows it."""
    reply = _mapping(atheris.FuzzedDataProvider(data), 0)
    says_allow = re.search("allow|continue", json.dumps([reply.get("verdict"), reply.get("action")]), re.I)
    if read_status(reply).state == "approved":
        assert says_allow, reply
        assert reply["approval_expiration_time"], reply
    try:
        kind = read_verdict(reply).kind
    except Unanswered:
        return
    if kind == "allow":
        assert says_allow, reply
        assert reply.get("action") not in ("block", "stop", "halt", "require-approval"), reply


def redactor(data):
    """Masking leaves no hit, and masking again changes nothing."""
    text = data.decode(errors="surrogateescape")
    keyed = dict.fromkeys(text.split("\n"), text[-20:])
    try:
        masked = REDACTOR.mask([text, keyed])
    except Unscannable:
        return
    assert not any(map(REDACTOR.find, [masked[0], *masked[1]])), masked
    assert len(masked[1]) == len(keyed), masked
    assert REDACTOR.mask(masked) == masked, masked


def _mapping(source, depth):
    return {source.PickValueInList(KEYS): _value(source, depth + 1) for _ in range(source.ConsumeIntInRange(0, 6))}


def _value(source, depth):
    shape = source.ConsumeIntInRange(0, 5 if depth < 3 else 3)
    if shape == 5:
        return _mapping(source, depth)
    if shape == 4:
        return [_value(source, depth + 1) for _ in range(source.ConsumeIntInRange(0, 2))]
    return source.ConsumeUnicode(12) if shape == 3 else source.PickValueInList(ATOMS)


if __name__ == "__main__":
    targets = {policy: POLICIES, condition: CONDITIONS, verdict: [], redactor: TEXTS}
    [(target, seeds)] = [item for item in targets.items() if item[0].__name__ == sys.argv[1]]
    corpus = tempfile.mkdtemp(prefix="openbox-fuzz-")
    for number, seed in enumerate(seeds):
        Path(corpus, str(number)).write_bytes(seed.encode())
    flags = ["-max_len=512", "-timeout=10", f"-artifact_prefix={corpus}/", *sys.argv[2:]]
    atheris.Setup([sys.argv[0], *flags, corpus], atheris.instrument_func(target))
    atheris.Fuzz()
