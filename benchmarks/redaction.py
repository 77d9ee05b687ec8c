"""Redaction's cost: by the size of hostile text, for short strings, and by the length of a conversation.

Run `python benchmarks/redaction.py`. It exits with 1 if time grows more than twice as fast as size.
"""

import asyncio
import random
import statistics
import sys
import time
import timeit

from agent_rt import ContentPart, ModelMessage, ModelRequest, ModelResponse, ToolCall

from openbox_governance import OpenBoxAgentRTGovernance
from openbox_governance.policy.document import parse_document
from openbox_governance.policy.redaction import read_redaction

KINDS = ["email", "card", "iban", "ssn", "phone", "ip", "secret"]
MB = 2**20
TURNS = 1000


def best(work, number=1):
    return min(timeit.repeat(work, timer=time.process_time, number=number, repeat=2)) / number


def texts():
    for unit in ("The order left on 3 May. ", "a.", "1 ", "+1 ", "@", "a@", "1:", "%41", "eyJ", "token=", "DE89 "):
        yield repr(unit), (unit * MB)[:MB]
    rng = random.Random(0)
    yield "card-like groups", "".join(f"4{rng.randrange(1000):03} " for _ in range(MB // 5))
    yield "phone numbers", "".join(f"+44207{rng.randrange(10**7):07} " for _ in range(MB // 14))


def by_size(redactor):
    print(f"{'text':30}{'1 MB':>9}  1 MB / 128 KB (8 is linear)")
    ratios = []
    for name, text in texts():
        small, large = (best(lambda part=part: redactor.mask(part)) for part in (text[: MB // 8], text))
        ratios.append(large / small)
        print(f"{name:30}{large * 1e3:6.0f} ms  {ratios[-1]:.1f}")
    return max(ratios)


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
    redactor = read_redaction(parse_document("benchmark", f"- {{find: {KINDS}, in: record}}"))["record"]
    worst = by_size(redactor)
    print(f"a short harmless string: {best(lambda: redactor.mask('issue_refund'), 20_000) * 1e6:.1f} µs")
    asyncio.run(by_turn())
    return int(worst > 16)


if __name__ == "__main__":
    sys.exit(main())
