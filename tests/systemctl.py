"""Stand-ins for systemctl and journalctl, which run real processes. Run it as either of them.

A folder holds the programs, each unit's definition and state, and the log of the calls.
"""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path


class Manager:
    """For tests. Put `folder` first on the PATH."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def install(self):
        self.folder.mkdir()
        for name in ("systemctl", "journalctl"):
            command = shlex.join([sys.executable, "-IS", __file__, str(self.folder), name])
            (self.folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (self.folder / name).chmod(0o755)
        (self.folder / "calls").touch()
        return self

    def define(self, unit, command, **properties):
        """`command` is shell text. With Restart="always", it is run again whenever it has ended."""
        self._file(unit, "unit").write_text(json.dumps({"command": command, **properties}))

    def calls(self, *verbs):
        """Each call with one of these verbs so far, as "verb unit"."""
        lines = (self.folder / "calls").read_text().splitlines()
        return [line for line in lines if line.split()[0] in verbs]

    def pid(self, unit):
        """The unit's main process, or 0 if it is not running."""
        pid = self._state(unit).get("pid", 0)
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
            if state != "Z" or len(os.listdir(f"/proc/{pid}/task")) > 1:  # a thread holds its files
                return pid
        return 0

    def stop_all(self):
        for path in self.folder.glob("*.unit"):
            self.stop(path.stem)

    def stop(self, unit):
        while pid := self.pid(unit):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            time.sleep(0.01)
        self._file(unit, "state").unlink(missing_ok=True)

    def start(self, unit, restarts=0):
        if self.pid(unit):
            return
        definition = json.loads(self._file(unit, "unit").read_text())
        with self._file(unit, "log").open("a") as log:
            process = subprocess.Popen(
                ["sh", "-c", f"exec {definition['command']}"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        state = {"pid": process.pid, "restarts": restarts, "at": int(time.monotonic() * 1e6)}
        self._file(unit, "state").write_text(json.dumps(state))

    def restart(self, unit):
        self.stop(unit)
        self._file(unit, "log").write_text("")
        self.start(unit)

    def show(self, unit):
        if not self._file(unit, "unit").exists():
            return {"LoadState": "not-found", "ActiveState": "inactive"}
        definition = json.loads(self._file(unit, "unit").read_text())
        if definition.get("Restart") == "always" and self._state(unit):
            self.start(unit, self._state(unit)["restarts"] + 1)  # so it is never seen down
        state = self._state(unit)
        return {
            "LoadState": "loaded",
            "ActiveState": "active" if self.pid(unit) else "failed" if state else "inactive",
            "MainPID": self.pid(unit),
            "InvocationID": state.get("at", ""),
            "NRestarts": state.get("restarts", 0),
            "ExecMainStartTimestampMonotonic": state.get("at", 0),
        } | definition

    def systemctl(self, *arguments):
        options, units = arguments[: arguments.index("--")], arguments[arguments.index("--") + 1 :]
        (verb,) = (word for word in options if not word.startswith("-"))
        for unit in units:
            with (self.folder / "calls").open("a") as calls:
                print(verb, unit, file=calls)
            if verb == "show":
                print("\n".join(f"{key}={value}" for key, value in self.show(unit).items()))
            elif verb != "reset-failed":
                getattr(self, verb)(unit)

    def journalctl(self, *arguments):
        for unit in (word.partition("unit=")[2] for word in arguments if "unit=" in word):
            with contextlib.suppress(FileNotFoundError):
                print(self._file(unit, "log").read_text())

    def _file(self, unit, kind):
        return self.folder / f"{unit}.{kind}"

    def _state(self, unit):
        path = self._file(unit, "state")
        return json.loads(path.read_text() or "{}") if path.exists() else {}


if __name__ == "__main__":
    getattr(Manager(sys.argv[1]), sys.argv[2])(*sys.argv[3:])
