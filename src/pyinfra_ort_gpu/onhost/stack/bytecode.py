"""Gives a generation bytecode, which the users who run it may not be able to write.

Without it, a service compiles every module that it imports at each start. Generations share their
source files through hard links, and share the bytecode of those files in the same way.
"""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Iterator, Sequence, Tuple

from ..agent import files, process
from . import content
from .generations import site_packages, stacks_in, tools

_NEVER_IMPORTED = ("test", "tests", "site-packages", "__pycache__")


def install(prefix: str, generation: str, python: str, version: str) -> None:
    """Give a generation's modules bytecode: link it from other generations, or compile it.

    Failures are ignored, since missing bytecode only costs time.
    """
    site = site_packages(generation)
    others = [stack.generation(n) for stack in stacks_in(prefix) for n in stack.numbers()]
    donors = [_Donor(other, version) for other in others if other != generation]
    missing = [
        os.path.join(site, name)
        for name in _uncompiled(site, version)
        if not any(donor.give(site, name) for donor in donors)
    ]
    if python.startswith(tools(prefix)):  # a standalone Python comes with little bytecode
        library = os.path.join(os.path.dirname(os.path.dirname(python)), "lib", "python" + version)
        missing += [os.path.join(library, name) for name in _uncompiled(library, version)]
    workers = min(8, len(os.sched_getaffinity(0)), -(-len(missing) // 50))

    def compile_all(paths: Sequence[str]) -> None:
        command = [python, "-I", "-S", "-W", "ignore", "-m", "compileall", "-qq", "-i", "-"]
        process.run(command, stdin=os.fsencode("\n".join(paths)))

    with ThreadPoolExecutor(workers or 1) as pool:
        list(pool.map(compile_all, [missing[start::workers] for start in range(workers)]))


class _Donor:
    """Another generation, whose bytecode is reused if it still has its recorded hash."""

    def __init__(self, generation: str, version: str) -> None:
        self.generation = generation
        self.site = site_packages(generation)
        self.version = version
        self.hashes = content.installed_hashes(generation)

    def give(self, site: str, name: str) -> bool:
        """Link the bytecode of a source file into `site`, if both have the very same file."""
        theirs, ours = (os.path.join(folder, name) for folder in (self.site, site))
        made, wanted = _compiled(theirs, self.version), _compiled(ours, self.version)
        with contextlib.suppress(OSError):
            noted = self.hashes.get(made[len(self.generation) + 1 :])
            if noted and _stamp(theirs) == _stamp(ours) and files.sha256(made).hex() == noted:
                os.makedirs(os.path.dirname(wanted), exist_ok=True)
                os.link(made, wanted)
                return True
        return False


def _stamp(path: str) -> Tuple[int, int]:
    """Identify a file by size and time. Not by inode: in a container, linking copies the file."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def _uncompiled(root: str, version: str) -> Iterator[str]:
    """Yield the source files that lack bytecode, by their paths below the folder."""
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name not in _NEVER_IMPORTED]
        for path in (os.path.join(folder, name) for name in names if name.endswith(".py")):
            if not os.path.exists(_compiled(path, version)):
                yield path[len(root) + 1 :]


def _compiled(source: str, version: str) -> str:
    """Return the path of a source file's bytecode.

    >>> _compiled("a/b.py", "3.12")
    'a/__pycache__/b.cpython-312.pyc'
    """
    folder, name = os.path.split(source)
    tag = "cpython-" + version.replace(".", "")
    return os.path.join(folder, "__pycache__", "{}.{}.pyc".format(name[:-3], tag))
