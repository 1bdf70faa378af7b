"""A folder index of tiny wheels: ORT for CUDA 12 and 13, NVIDIA's wheels, and a test's own."""

import importlib.metadata
import io
import tarfile
from dataclasses import replace

from lab.wheels import build
from pyinfra_ort_gpu.model import nvidia
from pyinfra_ort_gpu.model.stack import InstalledStack, Manifest
from pyinfra_ort_gpu.plan.host import plan_host
from pyinfra_ort_gpu.settings import parse_settings
from pyinfra_ort_gpu.support.once import Memo
from tests.catalog.standins import ARCH, PROVIDER, fatbin, library
from tests.plan.hosts import described

LINUX = f"manylinux_2_17_{ARCH}"
# Each release's CUDA, its version of PTX, and its Pythons.
RELEASES = {"1.26.0": ("12.8", (8, 7), (10, 11, 12, 13)), "1.32.0": ("13.0", (9, 0), (11, 12, 13))}
BACKEND = """
import {module}, shutil
def build_wheel(folder, config_settings=None, metadata_directory=None):
    return shutil.copy({wheel!r}, folder).rpartition("/")[2]
"""


def binary(*linked, opens=(), sass=(), ptx=(), isa=(8, 7)):
    source = "".join(f'const char *name{n} = "{name}";' for n, name in enumerate(opens))
    code = fatbin(sass, ptx, isa) if sass or ptx else b""
    return library(needs=linked, source=source, fatbin=code)


class Shelf:
    def __init__(self, folder, needs={}):  # noqa: B006
        self.folder = folder
        folder.mkdir()
        self.add("uv", importlib.metadata.version("uv"))
        for release, (cuda, isa, pythons) in RELEASES.items():
            major = int(cuda[:2])
            linked = (*nvidia.cuda_libraries(major), "libcudnn.so.9")
            provider = binary(*linked, sass=(60, 70, 80, 90), ptx=(90,), isa=isa)
            for python in pythons:
                tag = f"cp3{python}-cp3{python}-{LINUX}"
                files, requires = {PROVIDER: provider}, needs.get(release, ())
                build(folder, "onnxruntime-gpu", release, files, tag=tag, requires=requires)
            parts = {each.extra: each.wheel(major) for each in nvidia.LIBRARIES}
            pins = [f"{name}=={cuda}.1; extra == '{extra}'" for extra, name in parts.items()]
            build(folder, "cuda-toolkit", f"{cuda}.1", {}, requires=pins)
            for name in parts.values():
                self.add(name, f"{cuda}.1")
            self.add(nvidia.cudnn_wheel(major), "9.10.2.21")

    def add(self, name, version, *binaries, requires=(), python=None):
        files = {f"{name}/part{'s' * n}.so": each for n, each in enumerate(binaries)}
        tag = f"cp3{python}-cp3{python}-{LINUX}" if python else f"py3-none-{LINUX}"
        return build(self.folder, name, version, files, requires=requires, tag=tag)

    def add_source(self, name, version, imports="os"):
        """Add a source package whose build imports a module that it does not declare."""
        wheel = build(self.folder.parent, name, version, {f"{name}.py": ""})
        files = {
            "PKG-INFO": f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n",
            "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\n'
            'backend-path = ["."]\n',
            "backend.py": BACKEND.format(module=imports, wheel=str(wheel)),
        }
        with tarfile.open(self.folder / f"{name}-{version}.tar.gz", "w:gz") as archive:
            for member, text in files.items():
                entry = tarfile.TarInfo(f"{name}-{version}/{member}")
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))

    def settings(self, requirements, **settings):
        usual = {"requirements": requirements, "index_url": str(self.folder)}
        given = usual | {"cuda_source": "wheels"} | settings
        return parse_settings({f"ort_{key}": value for key, value in given.items()})

    def whole_plan(self, requirements, host=None, thorough=True, **settings):
        with Memo().active():
            return plan_host(host or linux(), self.settings(requirements, **settings), thorough)

    def plan(self, requirements, host=None, **settings):
        return self.whole_plan(requirements, host, **settings).stacks[0]


def linux(**fields):
    return described(arch=ARCH, **fields)


def locked(plan):
    assert plan.lock, plan.findings
    return {package.name: package.version for package in plan.lock.packages}


def said(plan):
    return "\n".join([*plan.reasons, *(f"{f.message}\n{f.remedy}" for f in plan.findings)])


def deployed(host, plan):
    """The host as it is once the plan has been carried out."""
    manifest = Manifest(1, plan.spec, plan.lock)
    found = tuple(locked(plan).items())
    stack = InstalledStack("default", "/opt/ort-gpu/default", 1, manifest, distributions=found)
    return replace(host, prefix=replace(host.prefix, stacks=(stack,)))
