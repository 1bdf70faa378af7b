"""Keeps copies of a project's files while a tool edits them, so that the edits can be undone.

The files lie outside the environment, perhaps on another disk, so they are copied and not moved.
"""

import os
import shutil
from typing import Dict, Optional, Sequence

from ..agent import files


class Edits:
    """The edits of one change: `begin`, let the tool work, then `end`."""

    def __init__(self, work: str) -> None:
        """`work` is the folder of the change's journal."""
        self.work = work
        self._copies = os.path.join(work, "project")
        self._record = os.path.join(work, "edits.json")

    def begin(self, paths: Sequence[str]) -> None:
        """Copy the files, which are all in one folder."""
        os.mkdir(self._copies)
        for path in paths:
            shutil.copy(path, self._copies)
        self._note(dict.fromkeys(paths))

    def end(self) -> None:
        """Note what the files hold now, by which a later edit of the user's will be known."""
        self._note({path: _digest(path) for path in self._digests()})

    def are_untouched(self, is_own_run: bool) -> bool:
        """Say whether nobody else has edited the files.

        If the tool was cut off, only the run that started it knows that the edits are the tool's.
        """
        for path, edited in self._digests().items():
            is_ours = _digest(path) == edited if edited else is_own_run
            if not is_ours and _digest(path) != _digest(self._copy(path)):
                return False
        return True

    def undo(self) -> None:
        """Write the old contents back. The files keep their owners and modes."""
        for path in self._digests():
            if _digest(path) != _digest(self._copy(path)):
                shutil.copyfile(self._copy(path), path)

    def move_copies_to(self, folder: str) -> None:
        """Hand over the old contents, when the edits are left as they are."""
        if os.path.isdir(self._copies):
            os.rename(self._copies, os.path.join(folder, "project"))

    def _copy(self, path: str) -> str:
        return os.path.join(self._copies, os.path.basename(path))

    def _note(self, digests: Dict[str, Optional[str]]) -> None:
        files.write_json(self._record, {"work": self.work, "digests": digests})
        files.flush(self.work)

    def _digests(self) -> Dict[str, Optional[str]]:
        record = files.read_record(self._record)
        # In a copy of the environment, the record names the files of the original's project.
        return dict(record["digests"]) if record.get("work") == self.work else {}


def _digest(path: str) -> str:
    return files.sha256(path).hex() if os.path.exists(path) else "absent"
