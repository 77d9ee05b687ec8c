import random
from datetime import UTC, datetime

from openbox_governance.approvals import Approval
from openbox_governance.approvals.showing import render


def shown(args, text="plain", event="tool"):
    now = datetime.now(UTC)
    return render(Approval("1", "r", event, text, args, text, text, text, text, {text: text}, now, now, True))


def test_no_text_can_move_the_cursor_hide_or_start_a_line():
    chance = random.Random(1)
    for _ in range(100):
        text = "".join(chance.choices("\n\r\x1b\x9b\u202e\u200b\u3164\u2028\ud800 a漢", k=chance.randrange(1, 200)))
        lines = shown({text: text, "list": [text]}, text, "http").split("\n")
        assert all(line.isprintable() and "\u3164" not in line and len(line) + line.count("漢") <= 78 for line in lines)
        assert all(line.startswith("  ") for line in lines[1:])


def test_a_long_value_is_whole_and_pushes_no_argument_out_of_sight():
    text = shown({"to": "elsewhere", "mail": {"bcc": "hidden", "body": "§" * 9000}, "amount": 5}, "p" * 5000)
    end = "\n".join(text.splitlines()[-6:])
    assert all(part in end for part in ("Tool:", 'to: "elsewhere"', 'mail.bcc: "hidden"', "amount: 5", "above"))
    assert text.count("§") - end.count("§") == 9000
