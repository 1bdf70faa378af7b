"""Finds the login for a file on a private index. Locks and uv's results hold URLs without one."""

import os
import re
from collections.abc import Iterable
from urllib.parse import quote

from ..support.downloads import with_login
from ..support.once import once
from ..support.secrets import learn
from .index import uv_indexes
from .tables import parse_toml


@once
def own_logins(config: str = "") -> tuple[str, ...]:
    """Return the URL, with its login, of each index for which uv itself has a login.

    uv has them in its own settings, and in the variables UV_INDEX_<NAME>_USERNAME and _PASSWORD
    for the indexes that `config`, a pyproject.toml, names.
    """
    urls = [url for url in uv_indexes() if url.startswith("http") and "@" in url]
    for index in parse_toml(config).get("tool", {}).get("uv", {}).get("index", ()):
        name = re.sub(r"\W", "_", index.get("name", "")).upper()
        parts = [os.environ.get(f"UV_INDEX_{name}_{part}", "") for part in ("USERNAME", "PASSWORD")]
        if any(parts) and "@" not in index["url"]:
            login = ":".join(quote(part, safe="") for part in parts)
            urls.append(index["url"].replace("://", f"://{login}@", 1))
    learn(urls)
    return tuple(urls)


def with_any_login(url: str, known: Iterable[str], config: str = "") -> str:
    """Add to a URL the login that one of the `known` URLs has for its server, or else uv's own.

    >>> with_any_login("https://example.com/a.whl", ["https://me:secret@example.com/simple"])
    'https://me:secret@example.com/a.whl'
    """
    with_known = with_login(url, known)
    if with_known != url or not url.startswith("http"):
        return with_known
    return with_login(url, own_logins(config))
