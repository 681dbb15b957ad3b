"""Recognising passwords, and keeping them out of text that people will see."""

import re
from collections.abc import Iterable
from urllib.parse import quote

MASK = "***"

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


def redact(text: str, passwords: Iterable[str] = ()) -> str:
    """Mask the given passwords, and any other inside a URL."""
    for password in sorted(filter(None, passwords), key=len, reverse=True):
        for form in {password, quote(password, safe="")}:
            # Whole words only, or a short password would garble the text and so reveal itself.
            text = re.sub(rf"(?<![^\W_]){re.escape(form)}(?![^\W_])", MASK, text)
    return _URL_PASSWORD.sub(rf"\g<1>{MASK}\g<2>", text)
