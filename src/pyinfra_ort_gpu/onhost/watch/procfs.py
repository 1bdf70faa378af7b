"""Reads what /proc shows of a process, and of its use of the GPU. Nothing here disturbs it.

The signs were measured on discrete GPUs. A process with a CUDA context maps /dev/nvidia-uvm,
whichever library made the context. One that has asked ONNX Runtime for CUDA maps the provider's
library. Open device files prove nothing, since counting the GPUs opens them too.
"""

import contextlib
import os
import re
from typing import Dict, Iterator, List, NamedTuple, Optional

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among the flags in /proc/PID/stat
_PROVIDER = re.compile(r"libonnxruntime_providers_(cuda|tensorrt)\.so")
_RUNTIME = re.compile(r"(libonnxruntime[-\w]*|onnxruntime_pybind11_state\.?.*)\.so")
# A Jetson and WSL reach the GPU through other devices. Under MPS, a server holds the context.
_OTHER_PLATFORMS = ("/etc/nv_tegra_release", "/dev/nvgpu", "/dev/nvhost-gpu", "/dev/dxg")
_MPS_CONTROL = "/tmp/nvidia-mps/control"
_PYTHON_FLAGS = "-[bBdEhiIOPqRsSuvx]*"  # those without a value, which -c or -m may follow directly
# With its first session, ONNX Runtime lists its CPU kernels under keys such as "Conv ai.onnx
# CPUExecutionProvider". They stay in memory to the end. Measured for releases 1.14 to 1.32.
_KERNEL_KEY = b" ai.onnx CPUExecutionProvider"
_HEAP = re.compile(
    r"(?m)^(\w+)-(\w+) rw-p \w+ 00:00 0 *(?:\[heap\]|\[anon:.*)?\n(?:.*\n)*?Anonymous: +(\d+)"
)
_LEAST_HEAP = 256  # kB in use. Making a session takes megabytes, and a thread's stack far less.
_BLOCK = 1 << 20


class Stat(NamedTuple):
    state: str  # "R" is running, "S" sleeping, "D" waiting for a disk or a driver, "Z" ended
    parent: int
    forked: bool  # it is a copy of the process that made it, and has started no other program
    started: int  # in clock ticks since the boot; it tells apart processes that share a pid


class Maps(NamedTuple):
    """What a process has mapped. A forked child has its parent's libraries at their addresses."""

    code: List[str]  # the path of each program and library
    runtime: str  # the address of ONNX Runtime, or ""
    provider: str  # the address of one of its GPU providers, or ""
    driver: str  # the path of libcuda, or ""
    context: bool  # it has a CUDA context


def pids() -> List[int]:
    return sorted(int(name) for name in os.listdir("/proc") if name.isdigit())


def read(pid: int, name: str) -> Optional[str]:
    """Return a file of /proc/PID, or None if the process has ended or we may not look."""
    try:
        with open("/proc/{}/{}".format(pid, name), "rb") as stream:
            return os.fsdecode(stream.read())
    except OSError:
        return None


def stat(pid: int) -> Optional[Stat]:
    # The program's name comes first, in parentheses, and may hold any character.
    fields = (read(pid, "stat") or "").rpartition(")")[2].split()
    if not fields:
        return None
    forked = bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
    return Stat(state=fields[0], parent=int(fields[1]), forked=forked, started=int(fields[19]))


def status(pid: int) -> Dict[str, List[str]]:
    """Return the words of each line of /proc/PID/status, such as {"VmHWM": ["5120", "kB"]}."""
    lines = (line.partition(":") for line in (read(pid, "status") or "").split("\n"))
    return {name: value.split() for name, _, value in lines}


def environment(pid: int) -> Dict[str, str]:
    """Return the variables with which a process started. Later changes do not show."""
    entries = (entry.partition("=") for entry in (read(pid, "environ") or "").split("\0"))
    return {name: value for name, _, value in entries if name}


def arguments(pid: int) -> List[str]:
    return (read(pid, "cmdline") or "").rstrip("\0").split("\0")


def maps(pid: int) -> Optional[Maps]:
    text = read(pid, "maps")
    return None if text is None else parse_maps(text)


def parse_maps(text: str) -> Maps:
    """Find the signs in the text of /proc/PID/maps.

    >>> parse_maps("7f00-7f10 r-xp 0 fe:00 12   /lib/libonnxruntime_providers_cuda.so").provider
    '7f00-7f10'
    """
    code, runtime, provider, driver = [], "", "", ""
    for address, path in re.findall(r"(?m)^(\S+) r.x. \S+ \S+ \S+ +(/.*?)(?: \(deleted\))?$", text):
        code.append(path)
        name = os.path.basename(path)
        if _PROVIDER.match(name):
            provider = provider or address
        elif _RUNTIME.match(name) and "_providers_" not in name:
            runtime = runtime or address
        elif name.startswith("libcuda.so"):
            driver = path
    context = bool(re.search(r"(?m) /dev/nvidia-uvm( \(deleted\))?$", text))
    return Maps(code, runtime, provider, driver, context)


def search_for_session(pid: int) -> Iterator[bool]:
    """Say for each megabyte of a process's heap whether it shows that a session has been made.

    Loading ONNX Runtime, making its environment and listing its providers leave no such sign.
    Nothing is yielded if we may not read the process's memory.
    """
    regions = _HEAP.findall(read(pid, "smaps") or "")
    with contextlib.suppress(OSError), open("/proc/{}/mem".format(pid), "rb", 0) as memory:
        for start, end, used in regions:
            if int(used) < _LEAST_HEAP:
                continue
            for address in range(int(start, 16), int(end, 16), _BLOCK):
                size = min(_BLOCK, int(end, 16) - address)
                yield _KERNEL_KEY in os.pread(memory.fileno(), size, address)


def is_copy_of(pid: int, other: int) -> bool:
    """Say whether two processes come from one start of a program, whose addresses are random."""
    vector = read(pid, "auxv")
    return bool(vector) and vector == read(other, "auxv")


def started_cuda(pid: int) -> bool:
    """Say whether a process has the thread that starting CUDA leaves, even if no GPU was found.

    A forked child has none of its parent's threads.
    """
    names = (read(pid, "task/{}/comm".format(task)) or "" for task in _entries(pid, "task"))
    return any(re.match("cuda[0-9a-f]{8}", name) for name in names)


def has_driver_open(pid: int) -> bool:
    links = ("/proc/{}/fd/{}".format(pid, number) for number in _entries(pid, "fd"))
    for link in links:
        with contextlib.suppress(OSError):  # it may have closed this file meanwhile
            if os.readlink(link) == "/dev/nvidiactl":
                return True
    return False


def _entries(pid: int, folder: str) -> List[str]:
    try:
        return os.listdir("/proc/{}/{}".format(pid, folder))
    except OSError:
        return []


def contexts_are_visible() -> bool:
    """Say whether, on this host, a process that does not map /dev/nvidia-uvm is off the GPU."""
    return not any(map(os.path.exists, (*_OTHER_PLATFORMS, _MPS_CONTROL)))


def short_command(words: List[str]) -> str:
    """Name a program, and its script if it is Python. Other arguments may hold passwords.

    >>> short_command(["/opt/app/bin/.python", "-u", "/srv/serve.py", "--token", "secret"])
    'python serve.py'
    >>> short_command(["python3", "-m", "uvicorn", "app:app"])
    'python3 -m uvicorn'
    >>> short_command(["python3", "-umserve", "--token", "secret"])
    'python3 -m serve'
    >>> short_command(["python3", "-", "secret"])
    'python3 -'
    """
    program = os.path.basename(words[0].partition(" -")[0]).lstrip(".")
    if not program.startswith("python"):
        return program
    for previous, word, following in zip(words, words[1:], [*words[2:], ""]):
        module = re.match(_PYTHON_FLAGS + "m(.*)", word)
        if module:
            return "{} -m {}".format(program, module.group(1) or following)
        if re.match(_PYTHON_FLAGS + "c", word):
            return program + " -c"
        is_script = word == "-" or not word.startswith("-")  # "-" is standard input
        if is_script and previous not in ("-W", "-X"):
            return "{} {}".format(program, os.path.basename(word))
    return program
