"""Which file the dynamic loader gives for each name, by the rules of ld.so(8).

Working it out, instead of loading, also covers what is opened only in the middle of an inference,
and tells whether a remedy would help.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...model.loader import CXX, WATCHED, search_order
from ...model.nvidia import DRIVER, cudnn_libraries
from ...model.wheels import OrtBuild
from .model import Binary, Environment, folder_of, is_intact


@dataclass(frozen=True)
class Found:
    """The file that the loader would use for a name, and how it came to it."""

    file: Binary
    folder: str  # where the loader found it, which may hold only a link
    route: str  # "preloaded", or one of those of `search_order`


Resolution = dict[str, Found | None]


def resolve(
    environment: Environment,
    build: OrtBuild,
    first: Sequence[str] = (),
    preloaded: Iterable[Binary] = (),
) -> Resolution:
    """Map each library that the build loads, directly or not, to its file or to None.

    The folders in `first` are searched before LD_LIBRARY_PATH. The files in `preloaded` count as
    loaded already.
    """
    ort = environment.record["ort"]
    assert ort
    chain = tuple(filter(None, (ort["provider"], ort["module"], environment.record["program"])))
    loader = _Loader(environment, first)
    early = [file for file in (*environment.record["loaded"], *preloaded) if file.get("soname", "")]
    for file in early:
        loader.early.setdefault(file.get("soname", ""), _origin(environment, file, chain))
    cudnn, *parts = cudnn_libraries(build.cudnn_major)
    for name in (CXX, DRIVER, *(n for n in build.libraries if n not in parts)):
        loader.load(name, [name], chain)
    main = loader.found.get(cudnn)
    if main and is_intact(main.file):
        version = environment.version_of(main.file)
        numbers = [str(number) for number in version.release] if version else []
        # cuDNN 9 asks for a part by its own full version first.
        endings = [f".{'.'.join(numbers[1:n])}" for n in (3, 2) if len(numbers) >= n]
        for part in parts:
            aliases = [part + ending for ending in endings if build.cudnn_major >= 9]
            loader.load(part, [*aliases, part], (main.file, *chain))
    return loader.found


def look_up(
    environment: Environment, name: str, first: Sequence[str] = (), own: Sequence[str] = ()
) -> Found | None:
    """Find the file that the loader gives for `name` to a binary whose RPATH is `own`."""
    chain = (Binary(real="", rpath=list(own)), environment.record["program"])
    return _Loader(environment, first).search(name, chain)


def unusable(resolution: Resolution) -> list[str]:
    """List the missing or damaged libraries, except libcuda, libstdc++ and libcudnn_*."""
    return [
        name
        for name, found in resolution.items()
        if not (found and is_intact(found.file))
        and name not in (DRIVER, CXX)
        and not name.startswith("libcudnn_")
    ]


def _origin(environment: Environment, file: Binary, chain: tuple[Binary, ...]) -> Found:
    """Tell whether a loaded library came by the usual search, or was preloaded."""
    usual = _Loader(environment, ()).search(file.get("soname", ""), chain)
    if usual and usual.file["real"] == file["real"]:
        return usual
    return Found(file, folder_of(file), "preloaded")


class _Loader:
    """Simulates ld.so for one process. `found` collects the result for each name."""

    def __init__(self, environment: Environment, first: Sequence[str]) -> None:
        self.places = environment.record["search"]
        self.machine = environment.machine
        self.path = [*first, *(folder for _, folder in self.places["path"])]
        self.early: dict[str, Found] = {}
        self.found: Resolution = {}

    def load(self, name: str, aliases: Sequence[str], chain: tuple[Binary, ...]) -> None:
        """Load `name` under the first of its `aliases` that works, and then its dependencies.

        `chain` is the binary that asks for it, followed by those that loaded that one.
        """
        if name in self.found:
            return
        tried = [self.early.get(name), *(self.search(alias, chain) for alias in aliases)]
        candidates = [each for each in tried if each]
        if not candidates:
            self.found[name] = None
            return
        found = next((each for each in candidates if is_intact(each.file)), candidates[0])
        self.found[name] = found
        for needed in found.file.get("needed", []):
            if re.match(WATCHED, needed):
                self.load(needed, [needed], (found.file, *chain))

    def search(self, name: str, chain: tuple[Binary, ...]) -> Found | None:
        """Search for a name. Another architecture is skipped but a damaged file is not."""
        rpath = [folder for binary in chain for folder in binary.get("rpath", [])]
        system = [
            *(f for cached, f in self.places["cache"] if cached == name),
            *self.places["defaults"],
        ]
        for route, folder in search_order(rpath, self.path, chain[0].get("runpath", []), system):
            file = self.places["folders"].get(folder, {}).get(name)
            if file and (not is_intact(file) or file["machine"] == self.machine):
                return Found(file, folder, route)
        return None
