"""Makes a package find NVIDIA's libraries with no variable set, and no change to the application.

A hook is one line in a `.pth` file, which Python runs as it starts. When the package is imported,
it loads the libraries by their paths. From then on the loader gives those for their sonames.
"""

import json
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from glob import escape

from .model import Environment

# The line runs inside the module `site`, which gives it `os`, and its own folder as `sitedir`.
# dlopen raises nothing, so the package itself reports any library that is still missing.
_LINE = (
    'import sys; sys.meta_path.insert(0, type("Preload", (), {{"find_spec": '
    "lambda name, *_, site=sitedir, load=__import__: ["
    'load("ctypes").pythonapi.dlopen(os.fsencode(file), os.RTLD_NOW) for path in {paths} '
    'for file in sorted(load("glob").glob(os.path.join(load("glob").escape(site), path)))'
    "].clear() if name in {modules} else None}}))"
)


@dataclass(frozen=True)
class Hook:
    """A `.pth` file that loads the libraries at `paths` when one of `modules` is imported."""

    package: str
    modules: Sequence[str]  # the names whose import triggers it
    paths: Sequence[str]  # patterns, in the order of loading; relative ones start at site-packages

    @property
    def name(self) -> str:
        """The name of the file in site-packages."""
        return _file_name(self.package)

    @property
    def line(self) -> str:
        """The text of the file."""
        return _LINE.format(paths=json.dumps(self.paths), modules=json.dumps(self.modules))


def pattern(environment: Environment, folder: str, name: str) -> str:
    """Return a glob for a library. Inside site-packages it is relative, so it survives a move."""
    site = environment.record["site"]
    relative = folder.removeprefix(f"{site}/")
    return f"{escape(relative)}/{name}"


def hooked_folders(environment: Environment, package: str) -> list[str]:
    """List the folders from which a package's hook loads libraries."""
    line = environment.record["hooks"].get(_file_name(package), "")
    paths = [json.loads(f'"{path}"') for path in re.findall(r'"([^"]*)/lib[^"/]*"', line)]
    wanted = [posixpath.join(escape(environment.record["site"]), path) for path in paths]
    return [f for f in environment.folders if any(fnmatchcase(f, each) for each in wanted)]


def _file_name(package: str) -> str:
    return f"_ort_gpu_{package}.pth"
