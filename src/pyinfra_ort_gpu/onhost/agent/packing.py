"""Picks the modules that a program needs, and packs them into the one line that `boot` reads.

The controller does this for each task. A host does it again, for a child process and for each
program that it writes to disk.
"""

import base64
import json
import zlib
from typing import Callable, Dict, Iterable, List

ENTRY = "onhost.agent.channel"  # the module that serves every task
NEEDS = "needs"  # travels with the modules. Each line has a module's name, and then what it needs

Needs = Dict[str, List[str]]


def needed(roots: Iterable[str], needs_of: Callable[[str], List[str]]) -> Needs:
    """Map these modules, and all that they need in turn, to what each of them needs directly.

    >>> needed(["a"], {"a": ["b"], "b": ["a"], "c": []}.get)
    {'a': ['b'], 'b': ['a']}
    """
    found: Needs = {}
    waiting = list(roots)
    while waiting:
        name = waiting.pop()
        if name not in found:
            found[name] = needs_of(name)
            waiting += found[name]
    return {name: found[name] for name in sorted(found)}


def pack(needs: Needs, source: Callable[[str], str]) -> str:
    """Compress the text of the modules that `needed` found. `source` returns a module's text."""
    modules = {name: [source(name)] for name in needs}
    modules[NEEDS] = [" ".join([name, *needs[name]]) + "\n" for name in needs]
    return base64.b64encode(zlib.compress(json.dumps(modules).encode())).decode()
