"""The application's other packages that use CUDA, read as the planner reads their wheels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...catalog.uses import declared_libraries, uses_of
from ...model import nvidia
from ...model.wheels import Uses
from .model import Distribution, Environment

# A package that opens one of these does not compute without it. It may do without the others.
_ESSENTIAL = {each.stem for each in (nvidia.RUNTIME, nvidia.BLAS, nvidia.BLAS_LT, nvidia.RTC)}


@dataclass(frozen=True)
class Neighbour:
    package: Distribution
    uses: Uses  # its `cudnn` includes one that it bundles
    stems: frozenset[str]  # of the libraries that it must get from outside
    finds_wheels: bool  # it loads NVIDIA's wheels by itself, or torch does so for it
    follows_torch: bool  # it is compiled against torch's own libraries
    optional: bool  # it is made to work without CUDA too

    def __str__(self) -> str:
        return str(self.package)

    def major(self, preferred: int) -> int:
        """Return the CUDA that it runs on. It may have builds for several."""
        majors = self.uses.majors or (preferred,)
        return preferred if preferred in majors else max(majors)

    def needs(self, major: int) -> list[str]:
        names = [each.soname(major) for each in nvidia.LIBRARIES if each.stem in self.stems]
        cudnn = self.uses.cudnn[-1:] if "libcudnn" in self.stems else ()
        return [*names, *(f"libcudnn.so.{number}" for number in cudnn)]


def find_neighbours(environment: Environment) -> Iterator[Neighbour]:
    packages = environment.application
    complete = [each for each in packages if declared_libraries(each.requires)[0]]
    # What such a package requires, as torch does Triton, is served as far as it needs to be.
    helpers = {name for each in complete for name in each.required} - {e.name for e in complete}
    for package in packages:
        if package.name not in helpers and (package.code or package in complete):
            neighbour = _read(environment, package)
            if neighbour and neighbour.uses != Uses():
                yield neighbour


def _read(environment: Environment, package: Distribution) -> Neighbour | None:
    code, torch = package.code, environment.torch
    binaries, copies = (code["binaries"], code["copies"]) if code else ([], {})
    required, extras = declared_libraries(package.requires)
    uses = uses_of(binaries, copies, package.requires)
    linked = {nvidia.stem(name) for each in binaries for name in each["linked"]}
    opened = {nvidia.stem(name) for each in binaries for name in each["opened"]}
    stems = {*uses.libraries} & (linked | opened & _ESSENTIAL)

    # A binding to cuDNN that holds no GPU code, such as CuPy's, is seldom imported.
    named = (name for b in binaries if b["code_size"] for name in b["opened"])
    cudnn = uses.cudnn if "libcudnn" in copies or any("libcudnn" in n for n in named) else ()
    wheels = (environment.distribution(name) for name in package.required if "cudnn-cu" in name)
    cudnn = cudnn or tuple(wheel.version.major for wheel in wheels if wheel)
    stems |= {"libcudnn"} if cudnn else set()
    cudnn = cudnn or tuple(int(n) for stem, n in copies.items() if stem == "libcudnn" and n)

    own = copies.get(nvidia.RUNTIME.stem)
    majors = uses.majors or tuple(sorted({major for major, _ in required}))
    if package.name == "torch" and torch and torch.cuda:
        majors = (torch.cuda.major,)
    follows_torch = bool(code and code["extends_torch"]) and package.name != "torch"
    if follows_torch and not majors and own:
        majors = (int(own),)
    on_torch = follows_torch or "torch" in package.required
    if on_torch and not (torch and torch.cuda):  # it computes where torch does
        return None
    by_itself = bool(required or extras) or "cuda-pathfinder" in package.required
    only_as_extra = bool(extras) and not required and not linked
    return Neighbour(
        package,
        replace(uses, majors=majors, cudnn=cudnn),
        frozenset(stems),
        finds_wheels=on_torch or by_itself,
        follows_torch=follows_torch,
        optional=only_as_extra and not on_torch,
    )
