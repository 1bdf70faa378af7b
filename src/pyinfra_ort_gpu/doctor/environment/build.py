"""Which build of ONNX Runtime is installed. A version does not say: Jetson's wheels share them."""

import re
from dataclasses import replace

from packaging.version import Version

from ...catalog.declared import declared_build
from ...model import nvidia
from ...model.wheels import Catalog, OrtBuild
from ...support.tags import abi
from ...support.versions import minor
from .model import Environment

_NVIDIA = re.compile(rf"({nvidia.pattern(nvidia.CORE, 'libcudnn')})\.so\.([\d.]*\d)")
# The releases that open cuDNN at run time, and so do not name it in their headers, all use this.
_UNLINKED_CUDNN = 9


def identify(environment: Environment, catalog: Catalog) -> OrtBuild | None:
    """Return the catalogue's entry if the binaries agree with it, or else what the binaries say."""
    ort = environment.ort
    if not ort or not ort.version or not ort.module or not ort.module.machine:
        return None
    kernels = ort.provider or ort.module  # before 1.8 the provider was a part of the module
    names = (*ort.opens, *ort.module.needed, *kernels.needed)
    linked = {match[1]: match for name in names if (match := _NVIDIA.fullmatch(name))}
    numbered = linked.get(nvidia.RUNTIME.stem) or linked.get(nvidia.BLAS.stem)
    cuda = Version(numbered[2]) if numbered else ort.cuda
    if not cuda or not (kernels.sass or kernels.ptx):
        return None
    cudnn = Version(linked["libcudnn"][2]).major if "libcudnn" in linked else _UNLINKED_CUDNN
    for build in catalog.ort:
        known = (build.version, build.arch, build.cuda.major, build.cudnn_major, build.sass)
        if known == (ort.version, kernels.machine, cuda.major, cudnn, kernels.sass):
            return replace(build, exec_stack=ort.module.exec_stack)  # people clear that flag

    declared = declared_build(
        Version(ort.version.base_version),
        kernels.machine,
        [abi(environment.version)],
        cuda=minor(ort.cuda if ort.cuda and ort.cuda.major == cuda.major else cuda),
        cudnn_major=cudnn,
        tensorrt_major=None,
        sass=kernels.sass,
        unusual_numpy=ort.numpy,
    )
    libraries = {match[0] for match in linked.values()}
    if "libcudnn" not in linked:
        libraries |= {*declared.libraries}
    return replace(
        declared,
        libraries=tuple(sorted(libraries)),
        ptx=kernels.ptx,
        glibc=max(Version(binary.glibc) for binary in (ort.module, kernels)),
        glibcxx=max(Version(binary.glibcxx) for binary in (ort.module, kernels)),
        exec_stack=ort.module.exec_stack,
    )


def is_published(build: OrtBuild) -> bool:
    return bool(build.files[0].sha256)
