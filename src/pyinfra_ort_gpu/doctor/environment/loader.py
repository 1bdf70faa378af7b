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
from .model import Binary, Environment


@dataclass(frozen=True)
class Found:
    file: Binary
    folder: str  # where the loader met it, which may hold only a link
    route: str  # "preloaded", or one of those of `search_order`


Resolution = dict[str, Found | None]


def resolve(
    environment: Environment,
    build: OrtBuild,
    first: Sequence[str] = (),
    preloaded: Iterable[Binary] = (),
) -> Resolution:
    """Work out all that the build loads, with the folders `first` ahead of LD_LIBRARY_PATH."""
    ort = environment.ort
    assert ort
    chain = tuple(filter(None, (ort.provider, ort.module, environment.program)))
    loader = _Loader(environment, first)
    early = [file for file in (*environment.loaded, *preloaded) if file.soname]
    for file in early:
        loader.early.setdefault(file.soname, _origin(environment, file, chain))
    cudnn, *parts = cudnn_libraries(build.cudnn_major)
    for name in (CXX, DRIVER, *(n for n in build.libraries if n not in parts)):
        loader.load(name, [name], chain)
    if (main := loader.found.get(cudnn)) and main.file.machine:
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
    """Find the file that a binary with the search path `own` gets for a name."""
    chain = (Binary("", rpath=tuple(own)), environment.program)
    return _Loader(environment, first).search(name, chain)


def unusable(resolution: Resolution) -> list[str]:
    """List CUDA's and cuDNN's main libraries that cannot load. The others have their own checks."""
    return [
        name
        for name, found in resolution.items()
        if not (found and found.file.machine)
        and name not in (DRIVER, CXX)
        and not name.startswith("libcudnn_")
    ]


def _origin(environment: Environment, file: Binary, chain: tuple[Binary, ...]) -> Found:
    """Tell whether a loaded library came by the usual search, or was preloaded."""
    usual = _Loader(environment, ()).search(file.soname, chain)
    return (
        usual if usual and usual.file.real == file.real else Found(file, file.folder, "preloaded")
    )


class _Loader:
    def __init__(self, environment: Environment, first: Sequence[str]) -> None:
        self.places = environment.search
        self.machine = environment.program.machine
        self.path = [*first, *(folder for _, folder in self.places.path)]
        self.early: dict[str, Found] = {}
        self.found: Resolution = {}

    def load(self, name: str, aliases: Sequence[str], chain: tuple[Binary, ...]) -> None:
        if name in self.found:
            return
        tried = [self.early.get(name), *(self.search(alias, chain) for alias in aliases)]
        met = [found for found in tried if found]
        found = self.found[name] = next((f for f in met if f.file.machine), met[0] if met else None)
        for needed in found.file.needed if found else ():
            if found and re.match(WATCHED, needed):
                self.load(needed, [needed], (found.file, *chain))

    def search(self, name: str, chain: tuple[Binary, ...]) -> Found | None:
        """Search for a name. Another machine's file is passed over; a damaged one is not."""
        rpath = [folder for binary in chain for folder in binary.rpath]
        system = [*(f for cached, f in self.places.cache if cached == name), *self.places.defaults]
        for route, folder in search_order(rpath, self.path, chain[0].runpath, system):
            file = self.places.folders.get(folder, {}).get(name)
            if file and file.machine in ("", self.machine):
                return Found(file, folder, route)
        return None
