"""Whether what follows a name such as `password` is a secret itself, or code, prose or a stand-in for one."""

import re
from typing import NamedTuple

_STAND_IN = re.compile(
    r"""\$(?:[A-Z_][A-Z0-9_]*|[a-z_]+|[a-z]+(?:[A-Z][a-z]+)+|[0-9]) | \$?\{.*\} | \$[({].* | \{\{.* | \#\{.*\}
      | <[^<>]*> | \[[A-Za-z_ ]*\]+ | (?:%(?:\(\w+\))?[sdr]\W?)+ | %[A-Za-z_]+% | [*xX.,:+•…_?\s-]* | \W
      | (?i: null | none | nil | undefined | true | false | redacted | placeholder | token
           | [\w/-]{1,20}(?:\.\.\.|…) | [a-z_-]{1,20}[_-](?:x{3,}|\*{3,})
           | (?:your|fake|dummy|mock|example|test)[_ -](?:[a-z]{1,12}[_ -]){0,3}(?:key|token|secret|here)
           | (?:[a-z]{1,12}[_-]){0,3}(?:api[_-]?key|test[_-](?:key|token)) | your[_ -]?password )""",
    re.VERBOSE | re.DOTALL,
)
_WORD = re.compile("[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_VOWEL = re.compile("[aeiouyAEIOUY]")
_NAME = r"[A-Za-z_$@][A-Za-z0-9_]*+"
_PATH = rf"[*&!-]{{0,2}}{_NAME}(?:(?:\??\.|::|->){_NAME})*+"
_VARIABLE = re.compile(rf"{_PATH}[:?!]?")
_CALL = re.compile(rf"({_PATH})!?[(\[<][\w.,:=*/+()\[\]{{}}<>|$-]*")
_SESSION = re.compile("sess|sid|token|auth|jwt|pass|pwd|secret|key", re.IGNORECASE)
_COLOUR = re.compile("#[0-9a-fA-F]{6}")
_TYPE = re.compile(r"(?:\w+\.)*_?[A-Z]\w*(?:Key|Token|Type|Str|Credential)s?")
_YAML_TAG = re.compile("![A-Za-z]+")
_CONSTANT = re.compile("[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+")
_CODE_FOLLOWS = re.compile(r"[,)]| (?:if|or|and|in|is|for|as|[=|+%*?]|\|\||\?\?)\s")
_PROSE_FOLLOWS = re.compile(r"[,.;]? +[A-Za-z(`'\"][^\s=:]*(?!\S)")

# Words that the names of variables are made of.
_OF_VARIABLES = re.compile(
    "pass(?:word|wd|phrase)?s?|pwd?|secrets?|keys?|tokens?|cred(?:ential)?s?|auth|val(?:ue)?|args?|self|this"
    "|config|settings|default|env|data|result|text|name|input|str|bytes"
)
_OF_HELP = re.compile("options?|flags?|argument|parameter|was|will|can|must|with|when|instead|requires|are|and")
_KEYWORD = re.compile(
    "(?i:str|string|bytes|int|bool|boolean|float|number|any|object|dict|list|optional|required|union|callable|text"
    "|await|new|not|lambda|yield|function|async|if|self|this|the|an?|to|is|for|your|yes|no|on|off|bearer|basic)[.:?]?"
)


class Setting(NamedTuple):
    """A name, the sign that follows it, a value without quotes and the text after that."""

    name: str
    sign: str
    value: str
    after: str
    # The name means a secret and nothing else, as `password` does and `token` does not.
    strong: bool
    # What comes before the name shows that this is code, or a sentence such as "Use password: … to log in".
    in_code: bool
    in_sentence: bool


def is_stand_in(value: str) -> bool:
    """Whether it is empty, a blank such as `***`, or a reference such as `$PASSWORD` or `{password}`."""
    return _STAND_IN.fullmatch(value) is not None


def words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _is_made_of_words(name: str) -> bool:
    parts = _WORD.findall(name)
    odd = sum(len(part) < 3 or part.isdigit() or not _VOWEL.search(part) for part in parts if part != "_")
    return odd <= 1 + name.count("_") + name.count(".") and all(len(part) < 16 for part in parts)


def looks_random(value: str) -> bool:
    """Whether it could be a token that a program made."""
    if len(value) < 6 or " " in value or _COLOUR.fullmatch(value):
        return False
    return any(map(str.isdigit, value)) or (len(value) >= 12 and not _is_made_of_words(value))


def is_variable(value: str) -> bool:
    """Whether it is named like a variable that holds a secret, such as `api_key` or `self.value`."""
    said = words(value[:-1] if re.search("[a-z][0-9]\\Z", value) else value)
    if said[-1:] == ["pass"]:
        return len(said) == 1 or said[-2] in ("db", "user", "admin", "smtp", "new", "old")
    return any(map(_OF_VARIABLES.fullmatch, said if "." in value else said[-1:]))


def is_login_cookie(name: str, value: str) -> bool:
    return bool(_SESSION.search(name)) or looks_random(value)


def is_quoted_secret(name: str, value: str, strong: bool) -> bool:
    """For a value in quotes. `strong` is as in `Setting`."""
    if is_stand_in(value):
        return False
    if not strong:
        return looks_random(value)
    said = words(value)
    if value in ("string", "string?") or (_CONSTANT.fullmatch(value) and _OF_VARIABLES.fullmatch(said[-1])):
        return False  # a type in a schema, or the name of a variable
    if len(said) < 2 or any(map(str.isdigit, said)) or not _is_made_of_words(value.replace(" ", "_").replace("-", "_")):
        return True
    named = words(name)
    if " " in value:  # a label or a message, such as "Enter your password"
        return not (value[0].isupper() and named and named[-1] in said)
    return said != named[-len(said) :]  # the name of a field


def is_bare_secret(setting: Setting) -> bool:
    """For a value without quotes."""
    value = setting.value
    if is_stand_in(value) or _KEYWORD.fullmatch(value) or not any(map(str.isalnum, value)) or _is_syntax(setting):
        return False
    if _VARIABLE.fullmatch(value) and _is_made_of_words(value):
        return not setting.in_code and len(value) > 2 and _is_word_secret(setting)
    if setting.in_code or not setting.strong:
        return looks_random(value)
    return len(value) > 2 and not _is_prose(setting)


def _is_syntax(setting: Setting) -> bool:
    """Whether the value starts a collection, a call, a type or a tag of YAML."""
    value, sign, after = setting.value, setting.sign, setting.after
    if value[0] == "(":
        return not after[:1].isspace() or value.count("(") != value.count(")") or sign != "="
    if call := _CALL.fullmatch(value):
        return _is_function(call[1]) and _goes_on(value, after)
    if sign == ": " and _TYPE.fullmatch(value):
        return _CODE_FOLLOWS.match(after) is not None or value[0] == "_"
    return value[0] in "[{" or (sign == ": " and after[:1] == " " and _YAML_TAG.fullmatch(value) is not None)


def _is_word_secret(setting: Setting) -> bool:
    """For a value that could be a weak password as well as the name of a variable."""
    name, sign, value = setting.name, setting.sign, setting.value
    if not setting.strong and not (looks_random(value) and value.isalnum()):
        return False
    said, code_follows = words(value), _CODE_FOLLOWS.match(setting.after)
    like_a_variable = is_variable(value)
    if any(map(str.isdigit, said)) and not (like_a_variable and code_follows):
        return "." not in value or not like_a_variable
    if sign == "=" and not code_follows and (name.isupper() or "." not in value or not like_a_variable):
        return True  # an environment variable, a query or a connection string
    if sign == " ":  # an option, whose help names its value in capitals
        return not (like_a_variable and value.isupper()) and not _OF_HELP.fullmatch(value)
    if _is_prose(setting) or (code_follows and code_follows[0][0] == " " and not setting.in_sentence):
        return False
    if sign.strip() == ":" and not code_follows:  # YAML, unless it names a type
        return (value.islower() or not like_a_variable) and value[0] not in "*&" and not value.endswith(":")
    if like_a_variable:
        return not code_follows and value in ("secret", "pass", "password") and name == name.lstrip("_") != value
    is_attribute = "." in value and ":" not in sign and ("pass" not in name.lower() or "_" in value)
    return not is_attribute and not value.startswith(("_", "*", "&", "$"))


def _is_function(name: str) -> bool:
    return _is_made_of_words(name) or (name.islower() and len(name) > 5)


def _goes_on(value: str, after: str) -> bool:
    """Whether the brackets of what starts like a call are closed, or the code goes on after it."""
    if re.search(r"[)\]]\w", value):
        return False
    return value[-1] in ")]>([{,=" or after[:1] in ("'", '"', "\\", ",", " ") or bool(re.search(r"[)\]]\.\w+\Z", value))


def _is_prose(setting: Setting) -> bool:
    """Whether the value is the first word of a description, as in a docstring."""
    value, sign = setting.value, setting.sign
    is_word = value.rstrip(".:").replace("-", "").isalpha() and _is_made_of_words(value)
    describes = (":" in sign or sign.startswith("= ")) and not setting.in_sentence
    return is_word and describes and _PROSE_FOLLOWS.match(setting.after) is not None
