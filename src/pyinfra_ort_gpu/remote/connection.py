"""The interface to a host's connection, and the survey that runs through it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from ..model.host import Host
from ..settings import HostSettings
from ..survey import read_survey, survey_script
from .code import packed_code, source

_PROCESSES = "onhost.service.serving"  # its `main` lists the processes, and looks at the units


@dataclass(frozen=True)
class Output:
    """Whether a command succeeded, and what it printed."""

    ok: bool
    stdout: list[str]
    stderr: str


@dataclass(frozen=True)
class Payload:
    """Bytes for a command's standard input, which are read only as fast as they can be sent."""

    size: int
    blocks: Callable[[], Iterator[bytes]]  # called again if sudo has to ask for a password


class Remote(Protocol):
    """A connection that can run shell commands on one host."""

    name: str
    is_local: bool  # the host is the controller, and needs no file sent
    verbosity: int  # 1 shows each command, and 2 what the programs on the host print

    def run(
        self,
        command: str,
        stdin: Sequence[str] = (),
        *,
        silence: int,
        listen: tuple[str, Callable[[str], None]] | None = None,
        label: str = "",
        payload: Payload | None = None,
    ) -> Output:
        """Run a command. Its output holds nothing that the login printed.

        Raises FindingError if the login refuses it, the host is lost, or it sends nothing for
        `silence` seconds.

        `listen` is a token, and a function that at once gets the rest of each line that holds it.
        Only such lines break the silence. A verbose run shows `label` in place of the command.
        `payload` follows the lines of `stdin`.
        """

    def log(self, message: str) -> None: ...


def survey(remote: Remote, settings: HostSettings, processes: bool = False) -> Host:
    """Run the survey's script on a host, and return what it found.

    With `processes`, and for a run that writes a report, it lists the stacks' processes too.
    """
    if processes or settings.report:
        call = f"\nrun(sys.stdin.readline(), {_PROCESSES!r}, 'main')\n"
        lister = source("onhost.agent.boot") + call
        script = survey_script(settings, lister, packed_code(_PROCESSES))
    else:
        script = survey_script(settings)
    silence = settings.response_timeout
    output = remote.run("sh -s", [script], silence=silence, label="the survey (sh -s)")
    return read_survey(remote.name, output.stdout)
