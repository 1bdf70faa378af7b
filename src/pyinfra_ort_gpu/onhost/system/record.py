"""system.json: what this tool has changed outside the prefix, so that it can be undone.

Each change is noted before it is made. A key whose value would be empty is left out.

prefixes    the prefixes whose stacks rely on the changes
packages    the packages that were installed for stacks, dependencies included
held        those that are kept out of upgrades
installing  a package manager was started, and was not seen to end; "driver" if it was for a driver
sources     the files of the repository entry that we added
keys        the keys that rpm imported for it
toolkits    the homes of the toolkits that we installed
bystanders  toolkits that were there, unregistered, when NVIDIA's loader files arrived
strict      every toolkit is kept out of the loader's cache
registered  the one stack's library folder that is in that cache
cuda_link   where /usr/local/cuda led after our last change
links       the targets of /usr/local/cuda, /usr/local/cuda-12 and the like at that time
hooks       the files that make the package manager call the guard
driver      a driver that we installed, which stays when the stacks go: see `DriverRecord`
"""

import contextlib
import json
import os
from typing import Dict, Iterable, Iterator, List, NamedTuple, Optional

from ...model.records import Json
from ..agent import files, protocol
from ..agent.channel import TaskError
from .guard import FOLDER, RECORD

FORMAT = 1
_LOCK = "/run/ort-gpu.lock"


class DriverRecord(NamedTuple):
    """The driver that this tool installed."""

    branch: int
    module: str
    pending: bool  # its deploy has not finished
    repository: bool  # it needs our entry for NVIDIA's repository, which therefore stays
    kernel: str  # the kernel with which it last loaded
    version: str  # and its release then
    held: List[str]  # its packages, which are kept out of upgrades
    kernels_held: Dict[str, str]  # held kernel packages, and the package with each one's module


class SystemRecord:
    """The contents of system.json, for reading on the host and on the controller."""

    def __init__(self, text: Optional[str] = None) -> None:
        """Parse the file's text, or None for no file. Raises TaskError if it cannot be used.

        >>> SystemRecord('{"format": 1, "packages": ["libcublas-12-8"]}').packages
        ('libcublas-12-8',)
        """
        try:
            data = {"format": FORMAT} if text is None else json.loads(text)
            if data["format"] > FORMAT:
                message = "{} has format {}, which a newer pyinfra-ort-gpu wrote."
                remedy = "Upgrade pyinfra-ort-gpu on the controller."
                raise TaskError("newer-format", message.format(RECORD, data["format"]), remedy)
            self._load(data)
        except (ValueError, TypeError, KeyError, AttributeError):
            remedy = "Restore it from a backup, or delete it to give up undoing what it lists."
            raise TaskError("broken-install", RECORD + " cannot be read.", remedy) from None

    def _load(self, data: Json) -> None:
        self.data = data
        self.prefixes = tuple(self.names("prefixes"))
        self.packages = tuple(self.names("packages"))
        self.toolkits = tuple(self.names("toolkits"))
        self.strict = bool(data.get("strict"))
        self.registered = str(data.get("registered", ""))
        self.cuda_link = str(data.get("cuda_link", ""))
        self.installing = bool(data.get("installing"))
        self.installing_driver = data.get("installing") == "driver"
        self.driver = _read_driver(data["driver"]) if data.get("driver") else None

    def names(self, key: str) -> List[str]:
        """Return the list that a key holds, which is empty if the key is left out."""
        return [str(name) for name in self.data.get(key, [])]

    @property
    def undoable(self) -> bool:
        """Whether anything was changed for the stacks, and not only for the driver."""
        lasting = {"format", "cuda_link", "driver"}
        if self.driver and self.driver.repository:
            lasting |= {"sources", "keys"}
        return bool(set(self.data) - lasting)


def _read_driver(data: Json) -> DriverRecord:
    return DriverRecord(
        branch=int(data["branch"]),
        module=str(data["module"]),
        pending=bool(data.get("pending")),
        repository=bool(data.get("repository")),
        kernel=str(data.get("kernel", "")),
        version=str(data.get("version", "")),
        held=[str(name) for name in data.get("held", [])],
        kernels_held=dict(data.get("kernels_held", {})),
    )


class Record(SystemRecord):
    """This host's system.json, open for writing. Each change is saved at once."""

    def __init__(self) -> None:
        super().__init__(files.read_text(RECORD))

    def add(self, key: str, names: Iterable[str]) -> None:
        """Add names to the list that a key holds."""
        self.set(key, sorted({*self.names(key), *names}))

    def discard(self, key: str, names: Iterable[str]) -> None:
        """Take names out of the list that a key holds."""
        self.set(key, sorted(set(self.names(key)) - set(names)))

    def update_driver(self, **fields: object) -> None:
        """Set some fields of `DriverRecord`, and keep the others."""
        self.set("driver", dict(self.data.get("driver", {}), **fields))

    def set(self, key: str, value: object) -> None:
        """Set a key. An empty or false value removes it."""
        if (value or None) == self.data.get(key):
            return
        changed = dict(self.data, **{key: value})
        self._load({name: kept for name, kept in changed.items() if kept})
        os.makedirs(FOLDER, exist_ok=True)
        files.write_json(RECORD, self.data)


@contextlib.contextmanager
def opened(job: protocol.Site) -> Iterator[Record]:
    """Open the record under the host's lock. One that ends with nothing to undo is deleted."""
    with files.locked(_LOCK, job["lock_timeout"]):
        record = Record()
        try:
            yield record
        finally:
            if not set(record.data) - {"format", "prefixes", "cuda_link"}:
                files.remove(RECORD)
                files.remove_if_empty(FOLDER)
