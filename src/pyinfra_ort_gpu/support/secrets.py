"""Keeps passwords and tokens out of all that is shown.

`redact` finds them by the shape of a URL, which a password with a space or a quote defeats. So
a run also learns its secrets from its inputs, and `hide` finds those by their own characters.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import unquote

from .limits import parts_of
from .once import active_memo

_URL = re.compile(r"(?<=\w://)(?:(?![,;]\w+://)[^\s<>\"])+")
# People leave "@", "/" and "#" unescaped in passwords. A port or a path before the "@" means that
# it belongs to the path, as in "git+https://host:8443/repo@v1".
_USER = re.compile(r"^(?:[^/:\[]*:(?!\d+/)[^@]*@(?:[^/]*@)?|[^/?#]*@)")
# A URL that ends within its password. A number after the colon is a port.
_OPEN_LOGIN = re.compile(r"[\w+]+://[^/:@\[\s]*:(?!\d+\b)[^@]*")
_QUERY_VALUE = re.compile(r"(?<=[?&])([\w.%-]+=)[^&#')]+")

_URL_DIVIDER = re.compile(r"[/?&=#@]")
_USUAL_PARTS = ("", "simple", "+simple", "pypi")  # of an index's path
_FILE_NAME = re.compile(r"\.(whl|tar\.\w+|tgz|zip)$")
_VERSION = re.compile(r"v?\d+(\.\d+)+([.+]?[a-z]+\d+)*")

_SECRET_NAME = re.compile(r"(password|passwd|token|secret)$", re.I)
_LONGEST = 4096  # characters of a secret


def redact(text: str) -> str:
    """Return the text without its URLs' user names, passwords and query values, which hold tokens.

    Digests that hosts store are made of its result, so that must never change.

    >>> redact("GET https://me:secret@mirror.example/a.whl?sig=abc failed")
    'GET https://mirror.example/a.whl?sig=*** failed'
    """
    return _URL.sub(lambda url: _QUERY_VALUE.sub(r"\1***", _USER.sub("", url[0])), text)


def is_secret(name: object) -> bool:
    """Say whether a variable or a key of this name, such as `ssh_password`, holds a secret."""
    return isinstance(name, str) and bool(_SECRET_NAME.search(name))


def learn(data: object) -> None:
    """Find the secrets in text or nested data, and register them so that `hide` removes them."""
    known = active_memo().secrets
    for pattern, substitute in _patterns(data):
        known[re.compile(pattern)] = substitute


def learn_expanded_variables(template: str, text: str, values: Sequence[str]) -> None:
    """Register as secrets the parts of URLs that came from variables.

    `template` has `${VARIABLE}` in it, `text` is the same with the variables expanded, and `values`
    are the variables' values. An index that has a token in its path repeats it in the addresses of
    its files, so each added part is hidden in every URL of that server. A value that looks like a
    token is hidden anywhere.
    """
    known = active_memo().secrets
    written = {*_URL_DIVIDER.split(template), *_USUAL_PARTS}
    for server, rest in re.findall(r"(?<!file)://(?:[^/\s]*@)?([^/?\s]+)(\S*)", text):
        added = set(_URL_DIVIDER.split(rest)) - written
        for part in added:
            # Group 1 is what lies between the server's name and the part.
            pattern = rf"({re.escape(server)}\S*?[/?&=#@]){_any_escaping(part)}(?![\w-])"
            known[re.compile(pattern, re.I)] = r"\1***"
        tokens = [value for value in values if len(value) >= 8 and "://" not in value]
        tokens += [part for part in added if len(part) >= 16 and not _FILE_NAME.search(part)]
        for token in tokens:
            if not _VERSION.fullmatch(token):
                known.update((re.compile(each), shown) for each, shown in _anywhere(token))


def hide(text: str) -> str:
    """Return the text without the secrets that this run has learnt, however they are escaped."""
    known = active_memo().secrets
    for pattern in sorted((p for p in known if p.search(text)), key=lambda p: -len(p.pattern)):
        text = pattern.sub(known[pattern], text)
    return text


def _patterns(data: object) -> Iterator[tuple[str, str]]:
    """Yield a regular expression for each secret in the data, with its replacement."""
    for part in parts_of(data):
        if isinstance(part, Mapping):
            for name, value in part.items():
                if is_secret(name) and isinstance(value, str):
                    yield from _anywhere(value)
        elif isinstance(part, str) and ("@" in part or "?" in part):
            for address in _addresses(part):
                yield from _in_login(address)
                yield from _in_query(address)


def _addresses(text: str) -> Iterator[str]:
    """Yield each possible URL in the text, up to the next URL or the end of its line."""
    for line in {text, *text.splitlines()}:
        if len(line) <= _LONGEST:
            first, *rest = re.split(r"(?<![\w+])(?=[\w+]+://)", line)
            address = ""
            for piece in rest or [first]:
                # A "://" within a password starts no new URL.
                address = address + piece if _OPEN_LOGIN.fullmatch(address) else piece
                yield piece
                if address != piece:
                    yield address


def _in_login(address: str) -> Iterator[tuple[str, str]]:
    """Yield a regular expression and its replacement for each form of a URL's login."""
    scheme, _, rest = address.partition("://") if "://" in address else ("", "", address)
    # In a repository's URL, the last "@" may stand before a revision.
    shape = r"(?!.*?:\d+/)[^@]*@(?:[^/]*@)?" if "+" in scheme else r".*(?<!/)@|[^@]*@"
    found = re.match(shape, rest, re.S)
    login = found[0][:-1] if found else ""
    user, colon, password = login.partition(":")
    if not login or "/" in user or not (scheme or colon):
        return
    after_scheme = "" if colon else "(?<=://)"
    yield f"{after_scheme}{_any_escaping(login)}@", ""
    if scheme:
        token = user if len(user) >= 16 else ""  # a long name without a password is a token
        yield from _anywhere(password or token)
    # A program that splits at spaces quotes a password in pieces. A port is not one of them.
    words = password.split()
    if len(words) > 1 and not re.match(r"\d+(/|$)", words[0]):
        yield _any_escaping(f"{user}:{words[0]}"), "***"
        yield f"{_any_escaping(words[-1])}@", ""
    # Text that went through `redact` first may hold the end of a password.
    left = redact(f"x://{login}@").removeprefix("x://")
    if left:
        yield f"(?<=://){_any_escaping(left)}", ""


def _in_query(address: str) -> Iterator[tuple[str, str]]:
    """Yield patterns for the values in a URL's query that `redact` would hide only in part."""
    if "://" not in address:
        return
    query = address.partition("?")[2].partition("#")[0]
    for pair in query.split("&"):
        value = pair.partition("=")[2]
        odd = re.search(r"""[<>"')]\S+""", value)
        if odd:
            yield f"(?<==){_any_escaping(value.split()[0])}", "***"
            yield rf"(?<==\*\*\*){_any_escaping(odd[0])}", ""


def _anywhere(secret: str) -> Iterator[tuple[str, str]]:
    """Yield a pattern that hides a secret wherever it appears, unless it is too short.

    Hiding a short word in all other text would reveal which word it is.
    """
    shortest = 8 if secret.isalpha() or secret.isdigit() else 5
    if shortest <= len(secret) <= _LONGEST:
        yield _any_escaping(secret), "***"


def _any_escaping(secret: str) -> str:
    """Return a pattern for the secret, however a URL, Python, JSON or a shell escapes it."""
    forms = (
        "".join(map(_character, re.sub(r"\\+", r"\\", form)))
        for form in dict.fromkeys([secret, unquote(secret)])
    )
    return f"(?:{'|'.join(forms)})"


def _character(character: str) -> str:
    """Return a pattern for one character, plain or escaped."""
    if character.isascii() and character.isalnum():
        return character
    if character == "\\":  # it stands for a run of them, which each escaping makes longer
        return r"(?:\\|%5[cC])+"
    escaped = {character, f"\\{character}", repr(character)[1:-1], json.dumps(character)[1:-1]}
    escaped |= {"'\"'\"'"} if character == "'" else set()
    percent = "".join(f"%{byte:02x}" for byte in character.encode("utf-8", "replace"))
    forms = map(re.escape, sorted(escaped, key=len, reverse=True))
    return f"(?:(?i:{percent})|{'|'.join(forms)})"
