"""Splits the survey's output into sections, and digests those that a verdict depends on.

The controller and `ort-verify` run the same survey, so that each can judge the other's verdict.
"""

import hashlib
import json
from typing import Dict, Iterable, List, Tuple

from ...model import nvidia

# A regular expression for the start of the names of the libraries that survey.sh lists.
WATCHED = "|".join(
    [*nvidia.BY_STEM, "libcuda", "libcudnn", "libnvdla", "libnvinfer", "libnvonnx", r"libstdc\+\+"]
)


class Sections:
    """The survey's sections. Each has a name, may have an argument, and holds lines."""

    def __init__(self, text: str, mark: str) -> None:
        self._all: Dict[str, List[Tuple[str, List[str]]]] = {}
        for block in text.split("\n{} ".format(mark))[1:]:
            heading, *lines = block.split("\n")
            name, _, argument = heading.partition(" ")
            self._all.setdefault(name, []).append((argument, [line for line in lines if line]))

    def __contains__(self, name: str) -> bool:
        return name in self._all

    def each(self, name: str) -> List[Tuple[str, List[str]]]:
        """Return the argument and the lines of each section of this name."""
        return self._all.get(name, [])

    def lines(self, name: str, argument: str = "") -> List[str]:
        """Return the lines of the section with this name and argument, or none if it is missing."""
        return next((lines for given, lines in self.each(name) if given == argument), [])

    def text(self, name: str, argument: str = "") -> str:
        """Return those lines as one text."""
        return "\n".join(self.lines(name, argument))

    def machine(self) -> str:
        """Digest the host's state that an inference depends on, whichever user runs it."""
        return digest(*map(self.text, ("boot", "module", "smi", "smi-list", "ld.so.cache")))

    def replaced(self, stack: str) -> Tuple[str, ...]:
        """Return the size, time and path of each file of a stack that has changed."""
        return tuple(line for line in self.lines("changed", stack) if line.startswith("> "))


def digest(*parts: object) -> str:
    """Return the SHA-256 of some values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def host_digest(machine: str, replaced: Iterable[str], gpus: Iterable[int], code: str) -> str:
    """Return `Fingerprint.host`, the part that the controller and `ort-verify` both work out."""
    return digest(machine, list(replaced), list(gpus), code)
