"""Describes a wheel that has not been downloaded yet, well enough to plan with it."""

from collections.abc import Iterable

from packaging.version import Version

from ..model.nvidia import cuda_libraries
from ..model.wheels import OrtBuild, WheelFile


def declared_build(
    version: Version,
    arch: str,
    abis: Iterable[str],
    *,
    cuda: Version,
    cudnn_major: int,
    tensorrt_major: int | None,
    sass: Iterable[str],
    sha256: str = "",
    unusual_numpy: int | None = None,
) -> OrtBuild:
    """Describe a build by what its publisher says, with one file for each ABI, such as "cp310".

    What only the binaries can tell, such as the glibc that they need, gets a value that rules out
    no host.
    """
    return OrtBuild(
        version=version,
        arch=arch,
        files=tuple(
            WheelFile(
                f"onnxruntime_gpu-{version}-{abi.rstrip('m')}-{abi}-linux_{arch}.whl", sha256, 0
            )
            for abi in abis
        ),
        cuda=cuda,
        cudnn_major=cudnn_major,
        tensorrt_major=tensorrt_major,
        libraries=(*cuda_libraries(cuda.major), f"libcudnn.so.{cudnn_major}"),
        rpath=(),
        sass=tuple(sass),
        ptx=(),
        glibc=Version("0"),
        glibcxx=Version("0"),
        exec_stack=False,
        c_library=False,
        requires=(),
        unpacked_size=0,
        unusual_numpy=unusual_numpy,
    )
