import copy
import random
import subprocess
import sys
import uuid
from urllib.parse import quote

import pytest
from stdnum import luhn

from openbox_governance.policy import PolicyError
from openbox_governance.policy.document import parse_document
from openbox_governance.policy.redaction import PLACEHOLDER, Unscannable, read_redaction


def read(text):
    return read_redaction(parse_document("p.yaml", text))


def own(pattern):
    return read(f"- {{find: [{{name: badge-no, pattern: '{pattern}'}}], in: record}}")["record"]


ALL = read("- {find: [email, card, iban, ssn, phone, ip, secret], in: record}")["record"]
CARD = "4111111111111111"
FOUND = {
    "EMAIL_ADDRESS": [
        *("ann@example.com", "o'neil+tag@mail.example.co.uk", "jörg@bücher.example", "ann%40example.com"),
        *("ann%2540example.com", "ann\uff20example.com", "j%C3%B6rg@example.com", "ann\u200b@example.com"),
    ],
    "CREDIT_CARD": [
        *(gap.join(["4111", "1111", "1111", "1111"]) for gap in ("", " ", "-", "\xa0", "\u2011", "%20", "+", " - ")),
        *("3782 822463 10005", "5555555555554444", "2223003122003222", "6011111111111117", "30569309025904"),
        *("".join(chr(0xFF10 + int(digit)) for digit in CARD), quote("4111\xa01111\xa01111\xa01111"), CARD + "737"),
    ],
    "IBAN_CODE": ["DE89370400440532013000", "GB82 WEST 1234 5698 7654 32", "nl91abna0417164300", "BE68 5390 0754 7034"],
    "US_SSN": ["123-45-6789", "123 45 6789"],
    "PHONE_NUMBER": ["+44 20 7946 0958", "+14155552671", "+1 (415) 555-2671", "(415) 555-2671", "415.555.2671"],
    "IP_ADDRESS": ["192.0.2.7", "2001:db8::1", "2001:db8:0:0:0:0:2:1", "::ffff:192.0.2.7"],
    "SECRET": [
        *(
            "sk-proj-" + "aB3" * 10,
            "AKIA" + "A1" * 8,
            "ghp_" + "a" * 36,
            "xoxb-" + "1" * 12,
            "eyJhbGciOi.eyJzdWIi.c2ln",
        ),
        "-----BEGIN RSA PRIVATE KEY-----\nMIIB\nAAAA\n-----END RSA PRIVATE KEY-----",
    ],
}
HARMLESS = [
    *(
        "order 4111111111111112",
        "1766663783000",
        "1766663783000123",
        "20261225115623",
        "2026-12-25T11:56:23.123456+01:00",
    ),
    *(
        "41111111-1111-1111-8111-111111111111",
        "ab" * 8 + CARD + "cd" * 4,
        "0." + CARD,
        "4 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1",
    ),
    *("v1.2.3.4", "version 1.2.3.4", "lib==1.2.3.4", "Chrome/120.0.0.0", "1.2.3.4.5", "999.1.1.1", "lib@1.2.3"),
    *("DE89370400440532013001", "ZZ89370400440532013000", "000-12-3456", "123456789", "4155552671", "978-415-555-2671"),
    *("11:56:23", "x[1::2]", "00:1a:2b:3c:4d:5e", "2026:12:25", "logo@2x.png", "write to @example.com", "+44.20794609"),
    *("+999 1234 5678", "+1 234 5678", "max_tokens=5", "next_page_token=abc", "password: null", "the bearer of news"),
    *("sk-learn-is-a-library-for-models", "", "é\ud800", "100%"),
]


@pytest.mark.parametrize(("label", "value"), [(label, value) for label in FOUND for value in FOUND[label]])
def test_each_kind_is_masked_and_the_text_around_it_is_kept(label, value):
    assert ALL.mask(value) == f"<{label}>"
    assert ALL.mask(f"café%20: ({value}), and") == f"café%20: (<{label}>), and"
    assert PLACEHOLDER.fullmatch(ALL.mask(value))


@pytest.mark.parametrize("text", HARMLESS)
def test_order_numbers_times_ids_and_versions_survive(text):
    assert ALL.mask(text) is text


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"{CARD} 737 12/28", "<CREDIT_CARD> 737 12/28"),
        ("2026 4111 1111 1111 1111 12 28", "2026 <CREDIT_CARD> 12 28"),
        (f"5%{CARD}", "5%<CREDIT_CARD>"),
        (f"/pay?n=card%20{CARD}&x=1", "/pay?n=card%20<CREDIT_CARD>&x=1"),
        ("+44 20 7946 0958 2026", "<PHONE_NUMBER> 2026"),
        ("Phone: 020 7946 0958, SSN 123456789", "Phone: <PHONE_NUMBER>, SSN <US_SSN>"),
        ("DB_PASSWORD=hunter2 next", "DB_PASSWORD=<SECRET> next"),
        ('{"apiKey": "a \\"b", "n": 1}', '{"apiKey": "<SECRET>", "n": 1}'),
        ('{\\"password\\": \\"a b\\"}', '{\\"password\\": \\"<SECRET>\\"}'),
        ("Authorization: Basic YTpi", "Authorization: Basic <SECRET>"),
        ("send Bearer abc123def456", "send Bearer <SECRET>"),
        ("redis://app:hunter2@db/0", "redis://app:<SECRET>@db/0"),
        ("key -----BEGIN PRIVATE KEY-----\nMIIB cut off", "key <SECRET> cut off"),
    ],
)
def test_a_value_is_found_among_its_neighbours(text, masked):
    assert ALL.mask(text) == masked


def test_random_cards_are_all_found_and_random_uuids_all_survive():
    rng = random.Random(1)
    for _ in range(500):
        body = rng.choice(["4", "5" + rng.choice("12345")]).ljust(2, "0") + f"{rng.randrange(10**13):013}"
        card = body + luhn.calc_check_digit(body)
        written = rng.choice(["", " ", "-"]).join(card[at : at + 4] for at in range(0, 16, 4))
        before, after = f"{rng.randrange(10**4)} ", f" {rng.randrange(10**4)}"
        hits = ALL.find(before + written + after)
        assert any(start <= len(before) and end >= len(before + written) for start, end, _ in hits)
        assert ALL.find(str(uuid.UUID(int=rng.getrandbits(128)))) == []


def test_find_gives_offsets_in_the_text_as_written():
    assert ALL.find("%20 ann%40example.com 192.0.2.7") == [(4, 21, "email"), (22, 31, "ip")]


def test_keys_numbers_and_values_under_telling_keys_are_masked_in_a_copy():
    value = {
        "ann@example.com": 1,
        "bob@example.com": 2,
        "<EMAIL_ADDRESS_2>": 3,
        "cards": [int(CARD), float(CARD), 4111111111111112, 2.0, 0.5, True, None],
        "user": {"Password": 1234, "credentials": {"a": ["b"]}, "phone": "4155552671", "mobile": "yes", "secret": ""},
        "plain": {"a": ["b"]},
    }
    before = copy.deepcopy(value)
    masked = ALL.mask(value)
    assert masked == {
        "<EMAIL_ADDRESS>": 1,
        "<EMAIL_ADDRESS_3>": 2,
        "<EMAIL_ADDRESS_2>": 3,
        "cards": ["<CREDIT_CARD>", "<CREDIT_CARD>", 4111111111111112, 2.0, 0.5, True, None],
        "user": {
            "Password": "<SECRET>",
            "credentials": {"a": ["<SECRET>"]},
            "phone": "<PHONE_NUMBER>",
            "mobile": "yes",
            "secret": "",
        },
        "plain": {"a": ["b"]},
    }
    assert value == before
    assert masked["plain"] is value["plain"]
    assert ALL.mask(masked) is masked


@pytest.mark.parametrize("redactor", [ALL, own("[A-Z]{2,}"), own(r"\S+>"), own(r"\d+")])
def test_masking_twice_changes_nothing(redactor):
    rng = random.Random(2)
    pieces = [*(value for values in FOUND.values() for value in values), *HARMLESS, "password=", "%", "<", ">", "1"]
    for _ in range(400):
        texts = [rng.choice(["", " ", "."]).join(rng.choices(pieces, k=4)) for _ in range(3)]
        once = redactor.mask(dict(zip(texts, reversed(texts), strict=True)))
        assert redactor.mask(once) is once


def test_text_dressed_as_a_placeholder_is_still_scanned():
    assert ALL.mask(f"<A{CARD}Z> <AKIA{'A1' * 8}>") == "<A<CREDIT_CARD>Z> <<SECRET>>"


def test_what_cannot_be_scanned_whole_is_refused():
    circular = []
    circular.append(circular)
    for value in ("a" * (10 * 2**20 + 1), [" " * 2**20] * 11, circular):
        with pytest.raises(Unscannable):
            ALL.mask(value)
    with pytest.raises(Unscannable, match="10 MB"):
        ALL.find("a" * (10 * 2**20 + 1))
    with pytest.raises(Unscannable, match="more to light"):
        own(r"\ba").mask("a" * 50)


def test_a_pattern_of_ones_own_is_masked_under_its_name():
    assert own(r"EMP-\d{3}").mask("é\ud800 EMP-123 EMP%2D456") == "é\ud800 <BADGE_NO> <BADGE_NO>"
    assert own("(a+)+b").find("a" * 100_000) == []


def test_the_record_masks_whatever_any_place_masks():
    places = read("- {find: email, in: [prompt]}\n- {find: [CARD], in: tool-args}\n- {find: ip, in: record}")
    kinds = {place: [hit.kind for hit in places[place].find(f"a@example.com {CARD} 192.0.2.7")] for place in places}
    assert kinds == {"record": ["email", "card", "ip"], "prompt": ["email"], "tool_args": ["card"]}
    assert places["prompt"].mask(int(CARD)) == int(CARD)
    assert read("[]") == {}


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("{find: [emial], in: record}", 'Did you mean "email"'),
        ("{find: email, in: [promt]}", 'Did you mean "prompt"'),
        ("{fnd: email, in: record}", 'Did you mean "find"'),
        ("{find: email}", 'needs "in"'),
        ("{find: [], in: record}", "empty list"),
        ("{find: {name: x}, in: record}", 'needs "pattern"'),
        ("{find: {name: '1>', pattern: a}, in: record}", "cannot be a placeholder"),
        ("{find: {name: card, pattern: a}, in: record}", "built-in"),
        ("{find: {name: x, pattern: '(?=a)b'}, in: record}", "RE2"),
        ("{find: {name: x, pattern: 'a*'}, in: record}", "empty text"),
    ],
)
def test_a_mistake_is_told_with_its_line(entry, said):
    with pytest.raises(PolicyError, match=f"p.yaml:2: .*{said}"):
        read(f"- {{find: ip, in: record}}\n- {entry}")


def test_the_libraries_load_only_when_there_is_something_to_check():
    code = "import sys, openbox_governance.policy; sys.exit(bool({'re2', 'stdnum', 'phonenumbers'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
