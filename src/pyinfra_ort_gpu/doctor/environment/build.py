"""Identifies the installed build of ONNX Runtime. Builds for Jetson reuse the same versions."""

import re
from dataclasses import replace

from packaging.version import Version

from ...catalog.declared import declared_build
from ...model import nvidia
from ...model.wheels import Catalog, OrtBuild
from ...support.tags import abi
from ...support.versions import minor
from .model import Environment, is_intact, parse_version

_NVIDIA = re.compile(rf"({nvidia.pattern(nvidia.CORE, 'libcudnn')})\.so\.([\d.]*\d)")
# The releases that open cuDNN at run time, and so do not name it in their headers, all use this.
_UNLINKED_CUDNN = 9


def identify(environment: Environment, catalog: Catalog) -> OrtBuild | None:
    """Describe the installed GPU build, or return None if there is no intact one.

    The result is the catalogue's entry if the binaries match it, or else is read from the binaries.
    """
    ort = environment.record["ort"]
    if not ort:
        return None
    module = ort["module"]
    version = parse_version(ort["version"])
    if not version or not module or not is_intact(module):
        return None
    kernels = ort["provider"] or module  # before 1.8 the provider was a part of the module
    names = (*ort["opens"], *module.get("needed", []), *kernels.get("needed", []))
    matches = filter(None, map(_NVIDIA.fullmatch, names))
    linked = {match[1]: match for match in matches}
    numbered = linked.get(nvidia.RUNTIME.stem) or linked.get(nvidia.BLAS.stem)
    stated_cuda = parse_version(ort["cuda"])
    cuda = Version(numbered[2]) if numbered else stated_cuda
    sass = tuple(kernels.get("sass", []))
    ptx = tuple(kernels.get("ptx", []))
    if not cuda or not (sass or ptx):
        return None
    cudnn = Version(linked["libcudnn"][2]).major if "libcudnn" in linked else _UNLINKED_CUDNN
    arch = kernels.get("machine", "")
    exec_stack = module.get("exec_stack", False)  # read from the file, since people clear it
    for build in catalog.ort:
        known = (build.version, build.arch, build.cuda.major, build.cudnn_major, build.sass)
        if known == (version, arch, cuda.major, cudnn, sass):
            return replace(build, exec_stack=exec_stack)

    declared = declared_build(
        Version(version.base_version),
        arch,
        [abi(environment.version)],
        cuda=minor(stated_cuda if stated_cuda and stated_cuda.major == cuda.major else cuda),
        cudnn_major=cudnn,
        tensorrt_major=None,
        sass=sass,
        unusual_numpy=ort["numpy"],
    )
    libraries = {match[0] for match in linked.values()}
    if "libcudnn" not in linked:
        libraries |= {*declared.libraries}
    return replace(
        declared,
        libraries=tuple(sorted(libraries)),
        ptx=ptx,
        glibc=max(Version(binary.get("glibc", "0")) for binary in (module, kernels)),
        glibcxx=max(Version(binary.get("glibcxx", "0")) for binary in (module, kernels)),
        exec_stack=exec_stack,
    )


def is_published(build: OrtBuild) -> bool:
    """Return whether a build is one of the catalogue's, and not a private or a Jetson build."""
    return bool(build.files[0].sha256)
