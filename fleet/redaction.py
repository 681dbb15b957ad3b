"""Recognising passwords, and keeping them out of text that people will see. It ships in the egg."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache

MASK = "***"

# A shorter one is masked only as a whole word, or it would garble the text and so reveal itself.
_UNMISTAKABLE_LENGTH = 8
# An escape ends in a letter or digit, but stands for a character that is neither.
_WORD_START = r"(?:(?<![^\W_])|(?<=%[0-9A-F]{2})|(?<=%25[0-9A-F]{2})|(?<=\\[nrt]))"
_WORD_END = r"(?![^\W_])"

_SECRET_NAME = re.compile(
    r"PASS(WORD|WD|PHRASE)|SECRET|CREDENTIAL|AUTHORIZATION"
    r"|(^|_)((DB)?PASS|PWD|(AUTH)?TOKEN|DSN|(API|ACCESS|PRIVATE)_?KEY)($|_)",
    re.IGNORECASE,
)
_WORD_BREAK = re.compile(r"[-.]|(?<=[a-z])(?=[A-Z])")
# People leave any character but a slash unescaped in a password. But in a web address, a number
# before the query is a port, as in http://shop.test:8080?email=bob@example.com.
_WEB_PORT = r'(?:(?<=http)|(?<=https))://[^\s/:@]+:\d{1,5}[?#"]'
_URL_PASSWORD = re.compile(rf'(?!{_WEB_PORT})(://[^\s/:?#"\[]*:)[^\s/]+(@)')
# A long part of a path that is no word.
_TOKEN = re.compile(r"(?=[\w=-]{16,500}$)(?=.*[^\W_]{12})(?=.*\d|[^a-z]*[a-z]([^A-Z]*[A-Z]){2})")


def is_secret(name: str, value: object) -> bool:
    """Whether a setting or argument holds a password, going by its name and by URLs in it."""
    if isinstance(value, dict):
        return any(is_secret(f"{name}_{key}", inner) for key, inner in value.items())
    if isinstance(value, list):
        return any(is_secret(name, inner) for inner in value)
    if isinstance(value, bool) or value == "":
        return False
    if "PROXY" in name.upper() and "@" in str(value):  # Some take a key as the user's name.
        return True
    return bool(_SECRET_NAME.search(_WORD_BREAK.sub("_", name)) or _URL_PASSWORD.search(str(value)))


def tokens_in(url: str) -> list[str]:
    """Some package indexes have one in their path, in place of a login."""
    return list(filter(_TOKEN.match, url.split("/")[3:])) if url.startswith("http") else []


def redact(text: str, passwords: Iterable[str] = ()) -> str:
    """Mask the given passwords, and any other inside a URL."""
    if pattern := pattern_of(frozenset(passwords)):
        text = pattern.sub(MASK, text)
    return _URL_PASSWORD.sub(rf"\g<1>{MASK}\g<2>", text)


@lru_cache(maxsize=8)
def pattern_of(passwords: frozenset[str]) -> re.Pattern[str] | None:
    """Finds them as they are logged by themselves, in a URL, and in a dict, JSON or bytes."""
    choices = []
    for password in sorted(filter(None, passwords), key=len, reverse=True):
        spelled = "".join(map(_spellings, password))
        is_short = len(password) < _UNMISTAKABLE_LENGTH
        choices.append(f"{_WORD_START}{spelled}{_WORD_END}" if is_short else spelled)
    return re.compile("|".join(choices)) if choices else None


def _spellings(character: str) -> str:
    """One character at a time, as each library escapes and encodes another set of them."""
    if character.isascii() and character.isalnum():
        return character
    data = character.encode(errors="replace")
    texts = {character, repr(character)[1:-1], json.dumps(character)[1:-1], repr(data)[2:-1]}
    texts.add({" ": "+", "'": r"\'", "/": r"\/"}.get(character, character))
    texts |= {text.replace("\\", r"\\") for text in texts}  # JSON inside a repr
    return f"(?:{'|'.join(map(_percent_encoded_or_not, sorted(texts, key=len, reverse=True)))})"


def _percent_encoded_or_not(text: str) -> str:
    """A URL inside a URL is encoded twice."""
    pattern = ""
    for character in text:
        encoded = "".join(f"%(?:25)?{byte:02X}" for byte in character.encode(errors="replace"))
        pattern += f"(?:(?i:{encoded})|{re.escape(character)})"
    return pattern
