"""What redaction finds, what it finds by mistake, and what it costs.

Run `python -m benchmarks.redaction`. `--against REVISION` measures that commit's detectors beside these, and `--list`
prints every `secret` hit in source code. It exits with 1 if a target is missed.
"""

import argparse
import asyncio
import importlib
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections import Counter
from pathlib import Path
from pydoc_data.topics import topics

from agent_rt import ContentPart, ModelMessage, ModelRequest, ModelResponse, ToolCall

from openbox_governance import OpenBoxAgentRTGovernance
from openbox_governance.policy.redaction import redactor as current

from . import redaction_quality as quality
from . import redaction_samples as made_up

KINDS = ["email", "card", "iban", "ssn", "phone", "ip", "secret"]
MB = 2**20
SIZE = MB // 4
TURNS = 1000
# It has the hint of every kind and nothing to mask, so that no detector is spared the text that follows.
AWAKE = "@ token ZZ00 0000 0000 0000 0000 000000000 ::\n"
HOSTILE = [
    "ssh" + " -a" * 30 + " x y a@b.cd ",
    *(
        "a.",
        "1 ",
        "+1 ",
        "@",
        "a@",
        "a@b.cd ",
        "1:",
        "1.",
        "%41",
        "eyJ",
        "eyJaaaaa.",
        "DE89 ",
        "\\",
        "\\n",
        '"',
        '\\"',
        "请",
    ),
    *(
        "token=",
        "token=(",
        'token="',
        "token='\\\"",
        "password: |\n ",
        "--token ",
        "://a:",
        "mysql -p",
        "curl -u ",
        "1234567,",
    ),
    *(
        "cookie:a=",
        "password>",
        "bearer ",
        "[4111111111111111,",
        "-----BEGIN PRIVATE" + " KEY-----",
        "password=a)",
        "\u200b1",
    ),
]


def best(work, number=1):
    return min(timeit.repeat(work, timer=time.process_time, number=number, repeat=2)) / number


def texts():
    for unit in HOSTILE:
        yield repr(unit)[:29], (AWAKE + unit * SIZE)[:SIZE]
    rng = random.Random(0)
    yield "card-like groups", "".join(f"4{rng.randrange(1000):03} " for _ in range(SIZE // 5))
    yield "phone numbers", "".join(f"+44207{rng.randrange(10**7):07} " for _ in range(SIZE // 14))


def by_size(redactor):
    print(f"{'hostile text':30}{'256 KB':>9}  256 KB / 32 KB (8 is linear)")
    ratios = []
    for name, text in texts():
        small, large = (best(lambda part=part: redactor.mask(part)) for part in (text[: SIZE // 8], text))
        ratios.append(large / small)
        print(f"{name:30}{large * 1e3:6.0f} ms  {ratios[-1]:.1f}")
    return max(ratios)


def ordinary_texts():
    rng = random.Random(0)
    orders = [
        {"id": n, "total": rng.randrange(10**5) / 100, "note": "Left at the door.\nNo answer."} for n in range(999)
    ]
    yield "a sentence, repeated", "The order left on 3 May. "
    yield "Python's manual", "".join(topics.values())
    yield "source code", "".join(text for _, text in quality.source_files(every=100))
    yield "JSON", json.dumps(orders)
    yield "JSON with addresses", json.dumps([order | {"to": f"kim{order['id']}@example.com"} for order in orders])
    yield (
        "a chat with addresses",
        "Hello, my parcel has not come yet. Could you look into it? " * 16 + "kim@example.com\n",
    )
    yield "Chinese", "订单已于5月3日发出。请查收、谢谢。"


def side_by_side(redactors):
    """The worst ratio of the first redactor's time to the last one's."""
    print(f"{'ordinary text, 1 MB':30}" + "".join(f"{name:>10}" for name in redactors))
    ratios = []
    for name, unit in ordinary_texts():
        text = (unit * (MB // len(unit) + 1))[:MB]
        rounds = [[best(lambda: each.mask(text)) for each in redactors.values()] for _ in range(2)]  # noqa: B023
        times = [min(column) for column in zip(*rounds, strict=True)]
        ratios.append(times[0] / times[-1])
        print(f"{name:30}" + "".join(f"{each * 1e3:7.0f} ms" for each in times) + f"  ratio {ratios[-1]:.2f}")
    return max(ratios)


def false_secrets(name, redactor, listed):
    """Every hit counts as false, also a made-up password in a test or an example."""
    lines, hits = quality.in_source(redactor)
    print(f"{name}, hits in {lines:,} lines of source code, and in each 10,000:")
    for kind in KINDS:
        print(f"  {kind:8}{len(hits[kind]):7}{len(hits[kind]) / lines * 1e4:7.2f}")
    packages = Counter(Path(place).parts[0] for place, _ in hits["secret"])
    print("  secret:", ", ".join(f"{package} {count}" for package, count in packages.most_common(12)))
    for place, line in hits["secret"] if listed else ():
        print(f"  {place}: {line}")
    return len(hits["secret"]) / lines * 1e4


def detectors_of(revision):
    """The module `redactor` as it was at a commit."""
    tree = f"{revision}:openbox_governance/policy/redaction"
    with tempfile.TemporaryDirectory() as folder:
        (package := Path(folder, "earlier")).mkdir()
        for name in subprocess.check_output(["git", "ls-tree", "--full-tree", "--name-only", tree], text=True).split():
            if name != "__init__.py":
                (package / name).write_bytes(subprocess.check_output(["git", "show", f"{tree}/{name}"]))
        sys.path.append(folder)
        return importlib.import_module("earlier.redactor")


class Model:
    name = "instant"

    async def complete(self, request):
        call = ToolCall("c", "look", {"page": len(request.messages)})
        return ModelResponse(message=ModelMessage("assistant", (), (call,)))


async def by_turn():
    """The model takes no time, so all that is measured is governance."""
    policy = {"redact": [{"find": KINDS, "in": ["prompt"]}]}
    turns, seconds = [ModelMessage("user", (ContentPart(type="text", text="Mail ann@example.com"),))], []
    async with OpenBoxAgentRTGovernance(policy=policy, store=":memory:") as governance, governance.run_scope():
        provider = governance.govern_provider(Model())
        for _ in range(TURNS):
            request, began = ModelRequest(messages=tuple(turns)), time.process_time()
            response = await provider.complete(request)
            seconds.append(time.process_time() - began)
            turns += (response.message, ModelMessage("tool", (ContentPart(type="text", text="ok"),), tool_call_id="c"))
    early, late = statistics.median(seconds[10:110]), statistics.median(seconds[-100:])
    print(f"a model call: {early * 1e3:.2f} ms early, {late * 1e3:.2f} ms near turn {TURNS}, ratio {late / early:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="REVISION")
    parser.add_argument("--list", action="store_true")
    options = parser.parse_args()
    modules = {"now": current} | ({options.against: detectors_of(options.against)} if options.against else {})
    redactors = {name: module.Redactor(module.BUILT_IN.values()) for name, module in modules.items()}
    lost = []
    for name, families in (("tuned on", made_up.FAMILIES), ("held out", made_up.HELD_OUT)):
        print(f"The model-labelled set that was {name}:")
        lost += quality.found(redactors, made_up.samples(2026, families))
    for sample in lost:
        print("no longer hidden:", repr("".join(sample[2:])))
    false = [false_secrets(name, each, options.list and name == "now") for name, each in redactors.items()]
    time_ratio, growth = side_by_side(redactors), by_size(redactors["now"])
    print(f"a short harmless string: {best(lambda: redactors['now'].mask('issue_refund'), 20_000) * 1e6:.1f} µs")
    asyncio.run(by_turn())
    return int(bool(lost) or false[0] > 1 or growth > 16 or (len(redactors) > 1 and time_ratio > 0.5))


if __name__ == "__main__":
    sys.exit(main())
