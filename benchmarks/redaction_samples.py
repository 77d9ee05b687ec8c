"""A seeded, model-labelled set of texts that each hold one made-up value to mask.

A sample is a value, put into a form such as a line of a file or a sentence, and then into a carrier such as JSON.
Nothing here is imported from the detectors. Keys are put together from parts, so that no scanner takes one for real.
"""

import base64
import json
import random
import string
from typing import NamedTuple

from stdnum import iban, luhn

ALNUM = string.ascii_letters + string.digits
WORDS = "amber falcon river stone maple tiger cloud ember willow harbor violet copper dragon monkey sunshine".split()  # noqa: SIM905
COMMON = ["letmein", "postgres", "admin", "changeme", "swordfish", "root", "secret", "qwerty", "supersecret"]


class Sample(NamedTuple):
    kind: str
    form: str
    before: str
    value: str
    after: str


def chars(rng, count, alphabet=ALNUM):
    return "".join(rng.choices(alphabet, k=count))


def digits(rng, layout):
    """The layout with a digit for each `#`, and one from 2 to 9 for each `N`."""
    return "".join({"#": rng.choice(string.digits), "N": rng.choice("23456789")}.get(char, char) for char in layout)


def password(rng):
    first, second = rng.sample(WORDS, 2)
    return rng.choice(
        [
            rng.choice(COMMON),
            first + second,
            f"{first}{rng.randrange(100)}",
            f"{first.title()}{rng.randrange(1990, 2030)}!",
            f"{first.title()}{second.title()}",
            f"{first}-{second}-{rng.choice(WORDS)}",
            f"{first}_{second}{rng.randrange(100)}",
            first.replace("a", "@").replace("e", "3").replace("o", "0") + "#1",
            chars(rng, rng.randrange(8, 24)),
            chars(rng, 2) + chars(rng, 12, ALNUM + "!#$%^*()_+-.?~") + chars(rng, 1),
            digits(rng, "N#####"),
        ]
    )


def token(rng):
    shapes = [chars(rng, 32, "0123456789abcdef"), chars(rng, 40), chars(rng, 24, string.ascii_letters)]
    grouped = "-".join(chars(rng, count, "0123456789abcdef") for count in (8, 4, 4, 4, 12))
    return rng.choice([*shapes, grouped, base64.b64encode(rng.randbytes(29)).decode(), chars(rng, 43, ALNUM + "-_")])


def service_key(rng):
    starts = [("sk", "-proj-", 48), ("sk", "-ant-api03-", 90), ("sk", "_live_", 24), ("gh", "p_", 36), ("AI", "za", 35)]
    starts += [("github", "_pat_", 60), ("gl", "pat-", 20), ("xo", "xb-", 40), ("hf", "_", 34), ("np", "m_", 36)]
    head, tail, count = rng.choice(starts)
    jwt = ".".join(["ey" + "J" + chars(rng, 30), "ey" + "J" + chars(rng, 60), chars(rng, 43)])
    return rng.choice([head + tail + chars(rng, count)] * 6 + [jwt, "AK" + "IA" + chars(rng, 16, ALNUM[26:])])


def private_key(rng):
    name = rng.choice(["RSA ", "EC ", "OPENSSH ", ""]) + "PRIVATE" + " KEY"
    body = base64.encodebytes(rng.randbytes(rng.randrange(120, 400))).decode()
    return f"-----BEGIN {name}-----\n{body}-----END {name}-----"


def email(rng):
    boxes = ["kim", "nina.berg", "tom_r", "o'neil", "ann+shop", "jörg", "b.lee-2", "80231145", "иван", "u0041"]
    return f"{rng.choice(boxes)}@{rng.choice(['example.com', 'mail.example.co.uk', 'bücher.example', 'a-b.example'])}"


def card(rng):
    body = digits(rng, rng.choice(["4##############", "51#############", "37############", "6011###########"]))
    number = body + luhn.calc_check_digit(body)
    cuts = (0, 4, 10, 15) if len(number) == 15 else (0, 4, 8, 12, 16)
    return rng.choice(["", " ", "-", "\xa0"]).join(number[a:b] for a, b in zip(cuts, cuts[1:], strict=False))  # noqa: RUF007


def account(rng):
    country, layout = rng.choice([("DE", "#" * 18), ("GB", "WEST" + "#" * 14), ("NL", "RABO" + "#" * 10)])
    body = digits(rng, layout)
    number = country + iban.calc_check_digits(f"{country}00{body}") + body
    return rng.choice([number, iban.format(number), number.lower()])


def one_of(*layouts):
    return lambda rng: digits(rng, rng.choice(layouts))


ANYWHERE = [
    *("§", "Please use §, thanks.", "It is §. 5 more follow.", "(§)", "Kim <§>", "a,§,b", "first line\n§\nlast line"),
    *("name\t§\tcity", "x = '§'", 'send(b"§")', "- §", "`§`", "<td>§</td>", "请发到§不要退款", "連絡先は§です"),
    *("ส่งไปที่§ด้วย", "§로 보내세요", "Пишите на §, спасибо", "أرسل إلى § من فضلك", "«§»", "| Kim | § |"),
]
PASSWORD_FORMS = [
    *("DB_PASSWORD=§", "export PGPASSWORD=§ && psql", "db:\n  password: §\n  port: 5432", "[db]\npassword = §\n"),
    *('password = "§"', "connect(user='app', password='§')", '{"user": "kim", "password": "§"}', "pwd=§;Database=a"),
    *("Server=db;User Id=sa;Password=§;Encrypt=true", "spring.datasource.password=§", "login user=kim password=§ ok"),
    *("mysql --password § shop", "mysql --password=§ shop", "mysql -u root -p§ shop", "curl -u kim:§ localhost"),
    *("- name: DB_PASSWORD\n  value: §\n", "{name: DB_PASSWORD, value: §}", '{"name": "DB_PASSWORD", "value": "§"}'),
    *("postgres://app:§@db.example.com/shop", "<password>§</password>", "Password: §", "const dbPassword = '§';"),
    *("/login?user=kim&password=§&next=home", 'password: str = "§"', "docker run -e MYSQL_ROOT_PASSWORD=§ mysql"),
    *(
        "'password' => '§',",
        'os.environ["DB_PASSWORD"] = "§"',
        "我的password:§不要告诉别人",
        "{user: kim, password: §}",
    ),
    *("My password is §, please reset it", '["mysql", "--password", "§"]', "password: |\n  §\nport: 1"),
]
TOKEN_FORMS = [
    *("API_KEY=§", "token: §", 'token = "§"', "Authorization: Bearer §", "curl -H 'X-Api-Key: §' localhost"),
    *('{"access_token": "§", "expires_in": 3600}', "/cb?token=§&state=1", "aws_secret_access_key = §", "--token §"),
    *("client_secret=§&grant_type=code", 'Client(api_key="§")', "//registry.example/:_authToken=§", "token := `§`"),
    *('headers = {"Authorization": "Token §"}', "Authorization: Basic §", "SECRET_KEY = b'§'", "got token=§, retrying"),
]
PHONE_FORMS = [
    *("my number is §", "My phone number is §. 2 parcels are late.", "Call me on § after six", "Tel.: §", "phone=§"),
    *("You can reach me at §.", '{"mobile": "§"}', "Meine Nummer ist §", "我的电话是§谢谢", "Mon numéro est le §"),
    *("text me at §", "WhatsApp: §", "her number's §", "電話番号は§です", "Mi teléfono es §"),
]
NATIONAL = one_of("020 7946 0###", "07700 900###", "030 N######", "06 ## ## ## ##", "138########", "(02) N### ####")
FAMILIES = [
    ("email", email, [*ANYWHERE, "mailto:§?subject=Hi", "/find?to=§&n=1", "x = f'§'"]),
    ("card", card, [*ANYWHERE, "§ 12/28 737"]),
    ("iban", account, ANYWHERE),
    ("ssn", one_of("1##-N#-N###", "4## N# N###"), ANYWHERE),
    ("ssn", one_of("1##N#N###"), ["SSN: §", "my social security number is §", '{"ssn": "§"}']),
    ("phone", one_of("+44 20 7946 0###", "+1415555####", "(415) 555-####", "+49 30 N######", "415-555-####"), ANYWHERE),
    ("phone", NATIONAL, PHONE_FORMS),
    ("ip", one_of("192.0.2.N#", "10.N.1#.1##", "2001:db8::N###", "2001:db8:N#:0:0:0:N:1"), ANYWHERE),
    ("secret", password, PASSWORD_FORMS),
    ("secret", token, TOKEN_FORMS),
    ("secret", service_key, ANYWHERE),
    ("secret", private_key, ["§", "Here it is:\n§\nKeep it safe.", 'KEY = """§"""']),
]


def other_password(rng):
    word = rng.choice(["pepper", "ginger", "summer", "batman", "cookie", "freedom", "matrix", "welcome"])
    return rng.choice(
        [
            *(word, word.upper(), word.title(), f"{word}.{rng.choice(WORDS)}", f"{word}_{rng.choice(WORDS)}"),
            *(f"{word}_pass", f"my_secret_{word}", f"${word}{rng.randrange(99)}", f"!{word.title()}9", f"{word}(7)x"),
            *("Passw0rd", "password123", f"{word}ñ{rng.randrange(999)}", chars(rng, 10, string.ascii_lowercase)),
            chars(rng, 16, ALNUM + "!#%*+-=?^_~"),
            chars(rng, 12, string.ascii_letters),
        ]
    )


def other_token(rng):
    parts = [f"{digits(rng, 'N########')}:{chars(rng, 35)}", f"v1.{chars(rng, 20)}.{chars(rng, 12)}", chars(rng, 12)]
    return rng.choice([*parts, chars(rng, 20, string.ascii_lowercase), f"key-{rng.randbytes(16).hex()}"])


OTHER_PLACES = [
    *("Sent to §; no reply yet", "[§]", "**§**", "<a title='x'>§</a>", "值为§。", "INSERT INTO t VALUES ('§', 2);"),
    *("2026-05-03 10:02:11 INFO from=§ status=ok", "> §\r\n> thanks", "שלח אל § בבקשה", "§ पर भेजें", "(see §)."),
]
OTHER_PASSWORD_FORMS = [
    *("ENV ADMIN_PASSWORD=§", "    environment:\n      - POSTGRES_PASSWORD=§\n", "  smtp_password = §\r\n"),
    *("$password = '§';", 'String password = "§";', "host=db dbname=shop password=§ sslmode=require", "PWD=§;"),
    *("jdbc:mysql://db/shop?user=app&password=§", "amqp://guest:§@broker:5672", "-Djavax.net.ssl.keyStorePassword=§"),
    *("user: kim, password: §, role: admin", "rootPassword: § # change it", "set PASSWORD=§", "passphrase: '§'"),
    *("helm install db --set auth.password=§", "Login failed (user=kim, password=§)", 'password := "§"', "Passwd:§"),
    *("Username: kim\nPassword: §\n", "Use password: § to log in", '<db user="a" password="§"/>', "secret: §"),
]
OTHER_TOKEN_FORMS = [
    *("export GITHUB_TOKEN=§", "PRIVATE-TOKEN: §", '  "apiKey": "§",', "auth_token: §"),
    *("wss://example.com/ws?access_token=§", "vault login token=§", "bot = Bot(token='§')", "signing_key = §"),
    *("--api-key=§", "Your API key: § (keep it safe)", "{ clientSecret: '§' }", "refresh_token=§\n", "token = §"),
]
OTHER_PHONE_FORMS = [
    *("Hi, my mobile is §, thanks", "please ring me on §", "Phone no. §", "Contact number: §", "Telefon: §"),
    *("You can get me on §", "my number: §", "Our office line is §", "전화번호는 §입니다", "Мой телефон §"),
]
FAMILIES += [
    *((kind, make, OTHER_PLACES) for kind, make, forms in FAMILIES if forms[: len(ANYWHERE)] == ANYWHERE),
    ("phone", one_of("0161 496 0###", "04## ### ###", "090-####-####", "6## ## ## ##"), OTHER_PHONE_FORMS),
    ("secret", other_password, OTHER_PASSWORD_FORMS),
    ("secret", other_token, OTHER_TOKEN_FORMS),
]


def last_password(rng):
    word = rng.choice(["orange", "hockey", "yankee", "silver", "guitar", "banana", "access", "master", "winter"])
    year, other = rng.randrange(1970, 2030), rng.choice(WORDS)
    made = [f"{word}{year}", f"{word.title()}@{year}", f"{year}{word}", f"{word}+{other}", f"{word.title()}.{year}"]
    made += [word, f"{word}!", f"{word.upper()}_{year}", f"i{word}you", f"{word}/{other}", f"#{word}{year}"]
    return rng.choice([*made, chars(rng, 20), rng.randbytes(8).hex(), base64.b64encode(rng.randbytes(16)).decode()])


# Written after the detectors were tuned on everything above. Do not tune on these: add forms to FAMILIES.
LAST_PLACES = ["To: § (work)", "{§}", "<li>§<br>", "お客様(§)へ", "Στείλτε στο § τώρα", "ok\t§\r\n", "print('§', 1)"]
LAST_PASSWORD_FORMS = [
    *("REDIS_PASSWORD=§\nREDIS_PORT=6379", "[client]\nuser=app\npassword=§\n", 'master_password = "§" # terraform'),
    *("auth:\n  username: kim\n  password: '§'\n", "mongodb+srv://app:§@cluster0.example.com/db", "password:\t§"),
    *("PGPASSWORD=§ psql -h db", "DEBUG connecting with password=§ timeout=5", "ldap.bind.password: §", "pwd: §"),
    *("Your temporary password: §\nIt expires today.", "{'user': 'kim', 'passwd': '§'}", 'let password = "§";'),
    *("kubectl create secret generic db --from-literal=password=§", "username=kim&password=§", "JWT_SECRET=§"),
]
LAST_TOKEN_FORMS = [
    *("SLACK_BOT_TOKEN=§", "x-auth-token: §", "> authorization: bearer §\r\n", '{"token":"§"}', "apikey=§&q=rain"),
    *("AccountName=shop;AccessKey=§;", "Cookie: sessionid=§", "secret_key: §", 'api_token = "§"', "(token: §)"),
]
HELD_OUT = [
    *((kind, make, LAST_PLACES) for kind, make, forms in FAMILIES if forms[: len(ANYWHERE)] == ANYWHERE),
    ("phone", NATIONAL, ["My cell: §", "Please call § today", "his phone was §", "Ring back on §", "联系电话:§"]),
    ("secret", last_password, LAST_PASSWORD_FORMS),
    ("secret", token, LAST_TOKEN_FORMS),
]


def in_json(sample, **options):
    before, value, after = (json.dumps(part, **options)[1:-1] for part in sample[2:])
    return sample._replace(before='{"text": "' + before, value=value, after=after + '", "n": 1}')


def samples(seed, families=FAMILIES, each=12):
    """`each` values for every form, and each of those plain, in JSON and in JSON within JSON."""
    rng = random.Random(seed)
    for kind, make, forms in families:
        for form in forms:
            before, after = form.split("§")
            for _ in range(each):
                plain = Sample(kind, form, before, make(rng), after)
                yield from (plain, in_json(plain), in_json(in_json(plain, ensure_ascii=False), ensure_ascii=False))
