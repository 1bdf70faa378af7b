"""What a finished command did."""

import json
import subprocess
from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Result:
    returncode: int
    stdout: str
    stderr: str

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    def json(self):
        return json.loads(self.stdout)

    def __repr__(self) -> str:
        return f"exit {self.returncode}\n{self.output}"


def finish(process: subprocess.Popen, timeout: float = 300) -> Result:
    """Wait for a text-mode process; past the limit, kill it and fail with its output."""
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired as expired:
        process.kill()
        process.wait()
        said = b"".join(part or b"" for part in (expired.stdout, expired.stderr))
        raise TimeoutError(
            f"{process.args} still ran after {timeout} s\n{said.decode(errors='replace')}"
        ) from None
    return Result(process.returncode, stdout or "", stderr or "")
