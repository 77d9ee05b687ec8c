import json
import random

import pydantic_core

from openbox_governance.runtimes.mcp.repair import Lines, repaired


def test_only_lone_halves_of_a_pair_are_replaced():
    draw = random.Random(1)
    for _ in range(500):
        text = "".join(draw.choices(["\ud83d", "\ude00", "😀", "\\", "ud83d", '"', "é"], k=6))
        wanted = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        assert pydantic_core.from_json(repaired(json.dumps(text))) == wanted


def test_a_deep_answer_fails_its_own_request_and_no_other():
    deep = '{"id":"other","a":"]}\\"","b":' + "[" * 5000 + "]" * 5000 + "}"
    assert json.loads(repaired(f'{{"result":{deep},"id":7}}'))["id"] == 7
    assert repaired(request := f'{{"method":"m","params":{deep},"id":7}}') == request


def test_lines_are_whole_however_the_bytes_are_cut():
    data = "é😀\n\nb\nrest".encode()
    for size in range(1, len(data)):
        lines = Lines()
        found = [line for at in range(0, len(data), size) for line in lines.feed(data[at : at + size])]
        assert (found, lines.rest()) == (["é😀", "", "b"], "rest")
