"""How a build of ONNX Runtime from source dies."""

from ..model import Rule
from .common import FETCH_FAULTS

RULES = (
    Rule(
        code="build-failed",
        kind="memory",
        phrases=(
            "died due to signal 9",
            "Killed signal terminated program",
            "internal compiler error: Killed",
            "cc1plus: out of memory",
            "virtual memory exhausted",
            "Killed process {digits} (cicc)",
            "Killed process {digits} (cc1plus)",
        ),
        message="The compiler ran out of memory. Each nvcc thread takes about 4 GB.",
        remedy="Build again with `--parallel 1 --nvcc_threads 1`, or add swap; finished objects "
        "are kept.",
    ),
    Rule(
        code="build-failed",
        phrases=("SHA1 hash of ... eigen ... does not match expected value",),
        message="The Eigen archive no longer has the hash that this release records, because "
        "GitLab regenerated its archives.",
        remedy="In cmake/deps.txt, point eigen at the same commit under "
        "https://github.com/eigen-mirror/eigen with that file's SHA1, or build with "
        "`--use_preinstalled_eigen --eigen_path FOLDER`.",
    ),
    Rule(
        code="build-failed",
        phrases=("unsupported GNU version",),
        message="This CUDA's nvcc does not accept the host's GCC.",
        remedy="Install the GCC that the error names and select it, for example with "
        "`export CC=gcc-11 CXX=g++-11 CUDAHOSTCXX=g++-11`.",
    ),
    Rule(
        code="build-failed",
        phrases=("Unsupported gpu architecture",),
        message="This nvcc does not know one of the architectures. CUDA 13 starts at 75, and "
        "Blackwell needs CUDA 12.8.",
        remedy="Keep CMAKE_CUDA_ARCHITECTURES within `nvcc --list-gpu-arch`, or use another CUDA.",
    ),
    Rule(
        code="build-failed",
        phrases=("CMake {version} or higher is required",),
        message="The build needs CMake {version} or later.",
        remedy="Run `python -m pip install 'cmake>={version},<4'`.",
    ),
    Rule(
        code="build-failed",
        phrases=("Compatibility with CMake < 3.5 has been removed",),
        message="CMake 4 refuses one of this release's dependencies.",
        remedy="Run `export CMAKE_POLICY_VERSION_MINIMUM=3.5` and build again.",
    ),
    Rule(
        code="build-failed",
        phrases=(
            "No CMAKE_CUDA_COMPILER could be found",
            "Failed to find nvcc",
            "cuda_home and cudnn_home paths must be specified and valid",
            "fatal error: cudnn.h: No such file",
            "fatal error: cuda_runtime.h: No such file",
        ),
        message="The build found no nvcc, or no CUDA or cuDNN headers. The run-time packages hold "
        "neither.",
        remedy="Install the toolkit and cuDNN's development package, then build with "
        "`--cuda_home /usr/local/cuda --cudnn_home /usr`.",
    ),
    Rule(
        code="build-failed",
        phrases=(
            "ninja: build stopped",
            "Configuring incomplete, errors occurred",
            "Failed to build `{package}",
            "Failed building wheel for {package}",
        ),
        message="A build from source failed.",
        remedy="The first error is the one that counts: `grep -n -i -m 5 'error' LOG`.",
        effect_of=(*FETCH_FAULTS, "build-failed", "module-build-failed"),
        summary=True,
    ),
)
