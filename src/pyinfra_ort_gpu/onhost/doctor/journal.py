"""Changes an environment's files so that the change can be undone, even after an interruption.

The work is done in one folder inside the environment. The journal there lists every rename before
the first is made, and the replaced files are kept there. Whoever first writes the verdict ("keep"
or "undo") decides whether the change stays.

A change is undone completely or not at all. If somebody has modified its files since, the
environment stays as it is, and the replaced files are saved in a backup folder for its owner.
"""

import contextlib
import fcntl
import os
import signal
import time
from typing import Iterable, Iterator, List, Optional

from ...model.records import Json
from ..agent import files
from ..agent.channel import TaskError, uninterrupted
from .edits import Edits

_WORK = ".ort-gpu-fix"
_CLOCK_TICK = 0.01  # seconds by which the times that one rename sets may differ


class Journal:
    """One change to the environment at `prefix`: `begin`, `swap`, `decide`, then `conclude`."""

    def __init__(self, prefix: str, backup: str = _WORK + ".saved") -> None:
        """`backup` names the folder for the old files of a change that cannot be undone."""
        self.prefix = prefix
        self.backup = os.path.join(prefix, backup)
        self.work = os.path.join(prefix, _WORK)
        self.staged = os.path.join(self.work, "new")  # laid out as the environment is
        self.edits = Edits(self.work)  # of the project's files
        self._began = False  # this process, or the one that it guards, made the change
        self._moves = os.path.join(self.work, "journal.json")
        self._verdict = os.path.join(self.work, "verdict")
        self._lock = self.work + ".lock"
        self._guarded = False  # a guard shares the lock, and deletes its file when it ends

    @contextlib.contextmanager
    def locked(self, wait: bool) -> Iterator[int]:
        """Keep out other runs. Yields the lock's descriptor, for children to share."""
        descriptor = self._take_lock(wait)
        try:
            yield descriptor
        finally:
            if not self._guarded:
                files.remove(self._lock)
            os.close(descriptor)

    def _take_lock(self, wait: bool) -> int:
        """Lock a file that only its owner can open. Any user could hold a lock on the folder."""
        while True:
            descriptor = os.open(self._lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                os.close(descriptor)
                raise self._taken() from None
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), os.stat(self._lock)):
                    return descriptor
            os.close(descriptor)  # its last holder has deleted it

    def begin(self, timeout: int) -> int:
        """Make the work folder, and fork a guard that concludes the change if this process ends.

        Returns a pipe to the guard. If a byte is written to it, the guard first waits up to
        `timeout` seconds for a verdict. Without a verdict, it undoes the change.
        """
        try:
            os.mkdir(self.work)
        except FileExistsError:  # the lock does not reach other hosts that share the folder
            raise self._taken() from None
        self._began = True
        reader, writer = os.pipe()
        if os.fork():
            self._guarded = True
            return writer
        try:
            os.setsid()
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            os.close(writer)
            for stream in range(3):  # the login ends when these are closed
                os.dup2(os.open(os.devnull, os.O_RDWR), stream)
            is_awaiting_verdict = bool(os.read(reader, 1))
            deadline = time.monotonic() + (timeout if is_awaiting_verdict else 0)
            while time.monotonic() < deadline and not os.path.lexists(self._verdict):
                time.sleep(0.05)
        finally:
            try:
                self.conclude()
                files.remove(self._lock)
            finally:
                os._exit(0)

    def swap(self, old: Iterable[str]) -> None:
        """Move these files out of the environment, and the staged ones into it."""
        # On Red Hat's systems, installers write to both `lib` and `lib64`, which is a link to it.
        new = {
            _place(os.path.join(self.prefix, os.path.relpath(path, self.staged))): path
            for path in files_in(self.staged)
        }
        out = sorted(filter(os.path.lexists, {*map(_place, old), *new}))
        moves = [[path, "{}/old/{}".format(self.work, n)] for n, path in enumerate(out)]
        moves += [[source, target] for target, source in new.items()]
        made = sorted(folder for folder in self._above(new) if not os.path.isdir(folder))
        os.mkdir(os.path.join(self.work, "old"))
        emptied = sorted(self._above(out))
        stamps = {target: _stamp(source) for target, source in new.items()}
        journal = {"moves": moves, "made": made, "emptied": emptied, "stamps": stamps}
        files.write_json(self._moves, journal)
        files.flush(self.work)
        for folder in made:
            os.mkdir(folder)
        # File by file, as a container cannot rename the folders of its image.
        for source, target in moves:
            os.rename(source, target)

    def decide(self, keep: bool) -> bool:
        """Write the verdict. Returns False if there is one already, or if the change is over."""
        try:
            os.symlink("keep" if keep else "undo", self._verdict)
        except (FileExistsError, FileNotFoundError):
            return False
        return True

    def conclude(self, keep: bool = False) -> bool:
        """Undo the change, unless `keep` or the verdict says to keep it. Then clean up.

        Returns whether this call undid it.
        """
        with uninterrupted():
            files.remove(self.work + ".done")
            if not os.path.isdir(self.work):
                return False
            with contextlib.suppress(OSError):  # on a full disk, go on without a verdict
                self.decide(keep)
            if os.path.lexists(self._verdict) and os.readlink(self._verdict) == "keep":
                keep = True
            journal = files.read_record(self._moves)
            if keep and self._is_complete(journal):
                files.remove_if_empty(*reversed(journal.get("emptied", [])))
            elif not keep and self._is_untouched(journal) and self.edits.are_untouched(self._began):
                self.edits.undo()
                self._undo(journal)
            else:
                self._save_old_files(journal)
                return False
            files.flush(self.work)
            os.rename(self.work, self.work + ".done")
            files.remove(self.work + ".done")
        return not keep

    def was_left(self) -> bool:
        """Say whether a change was left in place, with its old files in the backup folder.

        Ask only once, as a backup folder without any file is deleted.
        """
        left = os.path.isdir(self.backup)
        files.remove_if_empty(self.backup)
        return left

    def _is_complete(self, journal: Json) -> bool:
        """Return whether every rename in the journal has been made."""
        for source, target in journal.get("moves", []):
            incoming = source.startswith(self.staged + "/")
            if os.path.lexists(source) if incoming else not os.path.lexists(target):
                return False
        return True

    def _is_untouched(self, journal: Json) -> bool:
        """Say whether each place in the environment still holds what the change left there.

        The work folder tells which renames were made, since nobody else writes there.
        """
        arrived = {}  # the staged path of each new file that is now in the environment
        vacant = set()  # the paths at which the change left no file
        outgoing = set()
        for source, target in journal.get("moves", []):
            if not any(path.startswith(self.work + "/") for path in (source, target)):
                return False  # this environment is a copy, and the journal names the original
            if not source.startswith(self.staged + "/"):
                outgoing.add(source)
                if os.path.lexists(target):
                    vacant.add(source)
            elif not os.path.lexists(source):
                arrived[target] = source
            elif target not in outgoing:
                vacant.add(target)
        changed = [path for path in vacant - set(arrived) if os.path.lexists(path)]
        changed += [path for path in arrived if not self._is_ours(journal, arrived[path], path)]
        # Python writes bytecode whenever the application starts.
        return all(os.path.dirname(path).endswith("/__pycache__") for path in changed)

    def _is_ours(self, journal: Json, source: str, target: str) -> bool:
        """Say whether `target` is still the file that was moved there from `source`."""
        if "stamps" in journal:
            return bool(_stamp(target) == journal["stamps"][target])
        # A journal of release 0.1 has no stamps. The rename then was the file's last change only
        # if that lies between the writing of the journal and the last rename out of its folder.
        try:
            earliest = os.stat(self._moves).st_mtime
            latest = os.stat(os.path.dirname(source)).st_mtime + _CLOCK_TICK
            return earliest <= os.lstat(target).st_ctime <= latest
        except (FileNotFoundError, NotADirectoryError):
            return False

    def _undo(self, journal: Json) -> None:
        for source, target in reversed(journal.get("moves", [])):
            if os.path.lexists(target) and not os.path.lexists(source):
                os.makedirs(os.path.dirname(source), exist_ok=True)
                os.rename(target, source)
        for folder in journal.get("made", []):  # the application may have started meanwhile
            files.remove(os.path.join(folder, "__pycache__"))
        files.remove_if_empty(*reversed(journal.get("made", [])))

    def _save_old_files(self, journal: Json) -> None:
        """Leave the environment as it is, and move the replaced files to the backup folder."""
        os.mkdir(self.backup)
        self.edits.move_copies_to(self.backup)
        work = os.path.join(self.backup, _WORK)
        os.rename(self.work, work)
        for source, target in journal.get("moves", []):
            saved = os.path.join(work, "old", os.path.basename(target))
            if not source.startswith(self.staged + "/") and os.path.lexists(saved):
                name = os.path.relpath(source, os.path.realpath(self.prefix))
                place = os.path.join(self.backup, name.replace("../", ""))
                os.makedirs(os.path.dirname(place), exist_ok=True)
                os.rename(saved, place)
        files.remove(work)

    def _taken(self) -> TaskError:
        message = "Another run is repairing {}.".format(self.prefix)
        return TaskError("host-locked", message, "Wait for it to finish, and run this again.")

    def _above(self, paths: Iterable[str]) -> Iterable[str]:
        """Return every folder below the environment's root that contains one of these files."""
        folders = set()
        for path in paths:
            while os.path.dirname(path).startswith(self.prefix + "/"):
                path = os.path.dirname(path)
                folders.add(path)
        return folders


def _place(path: str) -> str:
    """Resolve the links in a path's folders, but not a link in its last part."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def _stamp(path: str) -> Optional[List[int]]:
    """Return a file's inode, size and time. A rename keeps them, and an edit does not."""
    if not os.path.lexists(path):
        return None
    status = os.lstat(path)
    return [status.st_ino, status.st_size, status.st_mtime_ns]


def files_in(folder: str) -> Iterator[str]:
    """Yield the path of every file below a folder."""
    return (os.path.join(top, name) for top, _, names in os.walk(folder) for name in names)
