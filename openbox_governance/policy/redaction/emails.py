"""Email addresses, told from the words that touch them and from logins such as `git@host:path`."""

import re
from collections.abc import Iterator

# Latin, Greek and Cyrillic set words apart with spaces. In many other scripts a sentence runs right up to an address.
_LETTER = "A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u02af\u0300-\u052f\u1e00-\u1eff"
# `\w` leaves out the vowel signs of the Indic scripts and Thai.
_ANY = r"\w\u0300-\u036f\u0900-\u0963\u0970-\u0e4e"
_ENDING = f"xn--[a-z0-9-]++|[{_LETTER}]{{2,24}}+"
_UNSPACED_ENDING = "中国|中國|公司|网络|香港|台灣|台湾|한국|みんな|コム|ไทย"
# The search starts at the "@" and reads backwards, so text without one costs nothing.
_DOMAIN = re.compile(
    rf"@(?![0-9]x\.(?:png|jpe?g|gif|webp))(?:(?:[{_LETTER}0-9_-]{{1,63}}+\.){{1,10}}(?:{_ENDING})"
    rf"|(?:[{_ANY}-]{{1,63}}+\.){{1,10}}?(?:(?:{_ENDING})(?:\.[a-z]{{2,24}})*|{_UNSPACED_ENDING}"
    rf"|(?![0-9_])[{_ANY}]{{2,24}}+(?!\.\w)))"
)
_MAILBOX_REVERSED = re.compile(rf"[{_LETTER}0-9_.%+'-]*[{_LETTER}0-9_]|[{_ANY}.+-]*[{_ANY}]")
_LONGEST_MAILBOX = 256
# What looks like the start of a mailbox and is not: an ellipsis, a percent escape or the prefix of a string.
_LEAD = re.compile(r"(?:.*(?:\.\.\.|%[0-7][0-9a-f]|%[0-9a-f]{2}%[89ab][0-9a-f])|[bfru]{1,2}')[.%+'-]*+(?=.)", re.I)
_IN_URL = re.compile(r"://[^\s/?#:\"',;|<>]*+(?::(?![0-9]+[?#,;|])[^\s/\"']*)?\Z")
_PASSWORD_FOLLOWS = re.compile(r":[^\s/\"]{1,256}@")
_REMOTE_PATH = re.compile(r":(?:~|/\w|[\w./-]{1,200}\.git\b)")
_REMOTE_COMMAND = re.compile(r"(?<![\w-])(?:(?:ssh|sftp)(?: -\w(?: [\w./~][\w./~=-]*+)?)*|((?:scp|rsync)(?: \S+)*)) \Z")


def emails(text: str) -> Iterator[tuple[int, int]]:
    for domain in _DOMAIN.finditer(text):
        at, end = domain.span()
        before = text[max(at - _LONGEST_MAILBOX, 0) : at]
        if not (backwards := _MAILBOX_REVERSED.match(before[::-1])):
            continue
        mailbox = before[-backwards.end() :]
        if lead := _LEAD.match(mailbox):
            mailbox = mailbox[lead.end() :]
        if text.startswith("'", end) and not before.removesuffix(mailbox).endswith("'"):
            mailbox = mailbox if mailbox[1:2] == "'" or text.startswith("'s", end) else mailbox.rpartition("'")[2]
        if mailbox and not _is_login(before.removesuffix(mailbox)[-100:], mailbox, text, end):
            yield at - len(mailbox), end


def _is_login(before: str, user: str, text: str, end: int) -> bool:
    has_colon = text.startswith(":", end)
    if has_colon and (user == "git" or _REMOTE_PATH.match(text, end)):
        return True
    if "://" in before and _IN_URL.search(before):
        return not _PASSWORD_FOLLOWS.match(text, end)
    command = _REMOTE_COMMAND.search(before) if before.endswith(" ") else None
    return command is not None and (has_colon or not command[1])
