"""The requests and answers of a build from source."""

from typing import Dict, List, Optional, Sequence

from ...model.records import FindingRecord, TypedDict
from ..agent.protocol import Task
from ..stack.protocol import Install, Named


class BuildRequest(Named):
    """What to compile, and with which of the host's tools."""

    key: str  # names the build's folder
    version: str
    architectures: Sequence[str]
    options: Sequence[str]
    repairs: List[Dict[str, str]]  # rows of builds.toml
    gcc: List[int]  # the majors that will do, best first
    cuda: str  # nvcc's minor
    cuda_home: str
    cudnn_folder: Optional[str]
    tensorrt_folder: Optional[str]
    python: str
    jobs: Optional[int]
    disk_gb: int
    job_memory_gb: int
    least_memory_gb: int


class StartRequest(BuildRequest, Install):
    """Adds the Python packages to build with, and where the source comes from."""

    archive: Optional[str]  # without one, the tag is cloned from `repository`
    repository: str
    unused_dependencies: List[str]  # patterns for the rows of deps.txt that are left alone
    mirrored: bool  # the controller has a mirror, so the host tries no download of its own
    dependencies: Optional[Dict[str, str]]  # paths by SHA-1; None: the controller was not yet asked


class RunRequest(StartRequest):
    running: int  # the descriptor of the lock that the build holds


class ReadinessResult(TypedDict):
    begun: bool  # the build is running, or has made its wheel
    missing: List[str]  # the tools that the host lacks, in words


class BuildResult(TypedDict, total=False):
    """A build ends with a wheel, or with a finding and the lines of the log that explain it.

    Before it compiles, it may also end for want of files. It is then started again with them.
    """

    wheel: str
    size: int
    sha256: str
    lacks_source: bool  # the host could not clone it
    lacks: str  # the rows of deps.txt that it could not download
    finding: FindingRecord
    lines: List[str]
    undownloaded: List[str]  # the addresses that CMake could not fetch
    log: str  # its path


EXAMINE_BUILD: Task[BuildRequest, ReadinessResult] = Task("build.tasks.examine")
START_BUILD: Task[StartRequest, None] = Task("build.tasks.start")
RUN_BUILD: Task[RunRequest, None] = Task("build.runner.run")
FOLLOW_BUILD: Task[BuildRequest, BuildResult] = Task("build.tasks.follow")
