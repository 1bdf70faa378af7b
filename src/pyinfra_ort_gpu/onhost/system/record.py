"""What this tool has changed outside the prefix, written before each change so it can be undone.

prefixes    those whose stacks rely on the changes
packages    installed for stacks, dependencies included
held        kept out of upgrades, for stacks
installing  a package manager was started, and has not been seen to end; "driver" if it was for one
sources     the files of the repository entry that we added
keys        the keys that rpm imported for it
toolkits    the homes of the toolkits that we installed
bystanders  toolkits that were there, unregistered, when NVIDIA's loader files arrived
strict      every toolkit is kept out of the loader's cache
registered  the one stack's library folder that is in it
cuda_link   where /usr/local/cuda led when all was last in order
links       what it and /usr/local/cuda-12 and the like held then
hooks       the files that make the package manager call the guard
driver      the branch, module and held packages of a driver that we installed, which stays;
            the kernel and release with which it was last proven; and the kernels that are held
"""

import contextlib
import os
from typing import Iterable, Iterator, List

from ...model.records import Json
from ..agent import files, protocol
from ..agent.channel import TaskError
from .guard import FOLDER, RECORD

FORMAT = 1
_LOCK = "/run/ort-gpu.lock"


class Record:
    def __init__(self) -> None:
        data = files.read_json(RECORD) if os.path.exists(RECORD) else {"format": FORMAT}
        if not isinstance(data, dict) or not isinstance(data.get("format"), int):
            remedy = "Restore it from a backup, or delete it to give up undoing what it lists."
            raise TaskError("broken-install", RECORD + " cannot be read.", remedy)
        if data["format"] > FORMAT:
            message = "A newer pyinfra-ort-gpu wrote {}.".format(RECORD)
            raise TaskError("newer-format", message, "Upgrade pyinfra-ort-gpu on the controller.")
        self.data: Json = data

    def names(self, key: str) -> List[str]:
        return list(self.data.get(key, []))

    def add(self, key: str, names: Iterable[str]) -> None:
        self.set(key, sorted({*self.names(key), *names}))

    def discard(self, key: str, names: Iterable[str]) -> None:
        self.set(key, sorted(set(self.names(key)) - set(names)))

    def set(self, key: str, value: object) -> None:
        if (value or None) == self.data.get(key):
            return
        self.data[key] = value
        self.data = {name: kept for name, kept in self.data.items() if kept}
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
                with contextlib.suppress(OSError):
                    os.rmdir(FOLDER)
