"""A mask covers the value and nothing else, and what was JSON, YAML or code still is."""

import ast
import json
import random
import re
from dataclasses import replace

import pytest
import yaml

from benchmarks import redaction_samples as made_up
from openbox_governance.policy.redaction.redactor import BUILT_IN, Redactor

from .test_redactor import ALL, CARD, own

KEY_BEGINS, KEY_ENDS = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))
KEY_LINE = "MIIB" + "aZ09" * 15
# What is between « and » is masked.
MARKED = [
    *("token = lexer.next()", "def login(password: str)", 'api_key = os.environ["K"]', "f(password=password)"),
    *("self.password = other", "token: Token | None = None", 'input("Password: ") + str("a")', "password=${PW}"),
    *('f"postgres://{user}:{password}@db"', "password: !Ref DbPassword", "password: *shared", "if token == end:"),
    *("password: The password of the user.", "const token = await next();", "Client(api_key=args.key, n=1)"),
    *(
        "password: {{ vault_pw }}",
        'KEY_NAME = {"api_key": "OPENAI_API_KEY"}',
        "use --password to set it",
        "--no-password x1y",
    ),
    *(f'if line == "{KEY_BEGINS}": ok("{KEY_ENDS}")', "my password is wrong", "secret: Optional[str]", 'token = "("'),
    *("git@example.com:shop/api.git", "ssh://git@example.com/shop", "scp a kim@example.com:/tmp", "+@pytest.mark.slow"),
    *("ssh -p 22 deploy@example.com", "my order number is 20481234", "call me on 12.03.2026", "hotel 20481234"),
    *(
        "请发邮件到«kim@example.com»不要退款.谢谢",
        "发到«kim@例子.中国»谢谢",
        "«राम@उदाहरण.भारत» को",
        "x = b'«kim@example.com»'",
    ),
    *('"Hi,\\n«kim@example.com»"', '"\\u5230«j\\u00f6rg@example.com»\\u4e0d"', '"CORP\\\\«nina@example.com»"'),
    *(
        "?q=to%20«kim@example.com»",
        "see...«kim@example.com»",
        "«kim@example.com»:hunter2",
        "db://app:«p@ss»@db.example.com",
    ),
    *(
        "{name: DB_PASSWORD, value: «hunter2»}",
        "- name: API_KEY\n  value: '«a b»'",
        '<add key="Password" value="«x1»"/>',
    ),
    *("psql --password «hunter2» shop", "mysql -uroot -p«hunter2» shop", 'run(["db", "--password", "«hunter»"])'),
    *(
        "my number is «020 7946 0958». 2 more",
        "Call me on «(02) 9374 4000».",
        "手机号«13800138000»谢谢",
        "tel «030/1234567»",
    ),
    *("password: |\n  «one\n  two»\nport: 1", "password: &pw «hunter2»", "password: '«it''s»'", "PASSWORD=«a&b;c,d»"),
    *("PASSWORD=«ab\\ncd»", '"PASSWORD=«abc»\\nUSER=kim"', "password: «correct horse battery»"),
    *("Cookie: sid=«a1»; theme=dark; x=«k3j4h5g6»", "cookie: «c2Vzc2lvbjE==»", "Set-Cookie: sid=«a1»; Path=/"),
    "Cookie: lang=en; password=«swordfish»",
    *("${DB_PASSWORD:-«hunter2»}", "(password=«hunter2»)", "密码：«abc123»，请保密"),  # noqa: RUF001
    f'{{"key": "«{KEY_BEGINS}\\n{KEY_LINE}»", "n": 1}}',
    f'token = "log in with password=«hunter2» {"and wait " * 30}"',
    f"1: {KEY_BEGINS}\n2: «{KEY_LINE}»\n3: «{KEY_LINE}»",
    f'KEY = ("«{KEY_BEGINS}\\n"\n  "{KEY_LINE}\\n"\n  "{KEY_ENDS}»")',
]
NOISE = [
    "\n",
    "\t",
    "\\",
    '"',
    "'",
    " ",
    ", ",
    ": ",
    "=",
    "{",
    "}",
    "[",
    "]",
    "é",
    "请",
    "😀",
    "%22",
    "%5C",
    "/",
    "n",
    "`",
]
NOISE += ["password", "password=", "Password: ", '"token": ', "--password ", "Bearer ", "://a:", "@", "|", KEY_BEGINS]
NOISE += ["cookie: a=", "phone ", "mysql -p", "password: |\n  ", "<password>", "</", "\uff02", "\r\n", KEY_ENDS, "1"]
KEYS = ["password", "token", "name", "value", "phone", "ssn", "note", "Password: ", "cookie"]


def masked_parts(text):
    return [text[start:end] for start, end, _ in ALL.find(text)]


@pytest.mark.parametrize("marked", MARKED)
def test_only_the_value_is_masked(marked):
    assert masked_parts(re.sub("[«»]", "", marked)) == re.findall("«(.*?)»", marked, re.DOTALL)


def test_a_value_is_found_as_written_in_any_script_and_at_any_depth_of_json():
    for kind, form, before, value, after in made_up.samples(seed=1, each=1):
        if not form.startswith("My password is"):  # there, plain words are not taken for a password
            assert ALL.find(before + value + after) == [(len(before), len(before + value), kind)], before + value


def noisy_text(rng):
    makers = [make for _, make, _ in made_up.FAMILIES]
    return "".join(
        rng.choice(NOISE) if rng.random() < 0.75 else rng.choice(makers)(rng) for _ in range(rng.randrange(7))
    )


def document(rng, depth=0):
    """JSON data. A string under the key "json" is JSON itself."""
    pick = rng.randrange(2 if depth == 0 else 0, 5 if depth < 3 else 2)
    if pick == 0:
        return noisy_text(rng)
    if pick == 1:
        return rng.choice([int(CARD), -int(CARD), float(CARD), 4155552671, 123456789, None, True, noisy_text(rng)])
    if pick == 2:
        return [document(rng, depth + 1) for _ in range(rng.randrange(4))]
    if pick == 3:
        return {key: document(rng, depth + 1) for key in rng.sample(KEYS, 3)}
    return {"json": dumped(rng, [document(rng, depth + 1)])}


def dumped(rng, value):
    layout = rng.choice([{}, {"indent": 2}, {"separators": (",", ":")}])
    return json.dumps(value, ensure_ascii=rng.random() < 0.5, **layout)


def shape(value):
    if isinstance(value, dict):
        return {key: shape(json.loads(item) if key == "json" else item) for key, item in value.items()}
    return [shape(item) for item in value] if isinstance(value, list) else None


def test_json_keeps_its_shape_also_within_json():
    for seed in range(500):
        rng = random.Random(seed)
        text = dumped(rng, document(rng))
        masked = ALL.mask(text)
        assert shape(json.loads(masked)) == shape(json.loads(text)), seed
        assert ALL.mask(masked) is masked, seed


def test_the_quick_first_look_misses_nothing():
    thorough, rng = Redactor(replace(kind, hint="") for kind in BUILT_IN.values()), random.Random(3)
    for _ in range(500):
        text = noisy_text(rng)
        for written in (text, json.dumps(text)):
            assert ALL.find(written) == thorough.find(written), written


def settings(rng):
    makers = {"password": made_up.password, "api_key": made_up.token, "key": made_up.private_key, "to": made_up.email}
    values = {name: make(rng) for name, make in makers.items()}
    return {
        "db": values,
        "env": [{"name": "DB_PASSWORD", "value": made_up.password(rng)}],
        "note": "Password: ",
        "n": 1,
    }


def test_yaml_and_code_keep_their_shape_and_lose_their_secrets():
    hidden = {"password": "<SECRET>", "api_key": "<SECRET>", "key": "<SECRET>", "to": "<EMAIL_ADDRESS>"}
    for seed in range(100):
        rng = random.Random(seed)
        value = settings(rng)
        expected = {**value, "db": hidden, "env": [{"name": "DB_PASSWORD", "value": "<SECRET>"}]}
        style = {"default_flow_style": rng.random() < 0.5, "default_style": rng.choice([None, None, "'", '"'])}
        text = yaml.safe_dump(value, allow_unicode=True, width=10**6, **style)
        assert yaml.safe_load(ALL.mask(text)) == expected, seed
        assert ast.literal_eval(ALL.mask(repr(value))) == expected, seed


def test_code_with_any_strings_in_it_still_parses():
    for seed in range(500):
        rng = random.Random(seed)
        first, second, third = (repr(noisy_text(rng)) for _ in range(3))
        code = f"login({first}, password={second}, token=lexer.next(), n={{'secret': {third}}})"
        assert len(ast.parse(ALL.mask(code)).body[0].value.keywords) == 3, seed


def test_a_number_in_json_becomes_a_string():
    text = json.dumps({"card": int(CARD), "inner": json.dumps([1, float(CARD)]), "note": f"a, {CARD}, b"})
    assert json.loads(ALL.mask(text)) == {
        "card": "<CREDIT_CARD>",
        "inner": '[1, "<CREDIT_CARD>.0"]',
        "note": "a, <CREDIT_CARD>, b",
    }
    assert ALL.mask(f"a, {CARD}, b") == "a, <CREDIT_CARD>, b"


def test_a_number_in_code_becomes_a_string():
    for code in ("card = §", "if card == §:  # a", "return §;", "pay(§)", "pay(1, card=§, n=2)", "pay(\n  §\n)"):
        assert ALL.mask(code.replace("§", CARD)) == code.replace("§", '"<CREDIT_CARD>"')
    for text in ("CARD=§", "my card (§)", 'say("card = §")', "card = § or so", "f(1) a, §, b"):
        assert ALL.mask(text.replace("§", CARD)) == text.replace("§", "<CREDIT_CARD>")


def test_a_pair_and_an_option_announce_their_value_in_data_too():
    value = [{"name": "DB_PASSWORD", "value": "a"}, {"name": "HOST", "value": "b"}, ["--password", "c", "d", "--token"]]
    masked = [{"name": "DB_PASSWORD", "value": "<SECRET>"}, value[1], ["--password", "<SECRET>", "d", "--token"]]
    assert ALL.mask(value) == masked
    assert Redactor([BUILT_IN["email"]]).mask(value) is value


def test_a_pattern_of_ones_own_reads_backslashes_and_cuts_no_escape():
    assert own(r"CORP\\[a-z]+").mask("CORP\\tom") == "<BADGE_NO>"
    assert own("[a-z]+-[0-9]+").mask('"a\\nabc-1"') == '"a\\n<BADGE_NO>"'
