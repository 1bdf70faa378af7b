"""Libraries and extension modules that are found but cannot be loaded."""

from ..model import Rule
from .common import (
    DOCTOR,
    EXPORT_WHEELS,
    NEW_STACK,
    REINSTALL,
    STACK_FAULTS,
)

RULES = (
    Rule(
        code="glibc-too-old",
        phrases=("version `GLIBC_{version}' not found",),
        message="A library needs glibc {version}, which is newer than this system's. glibc cannot "
        "be upgraded apart from the distro.",
        remedy=f"Deploy a release that fits this glibc with {NEW_STACK}, or upgrade the distro.",
    ),
    Rule(
        code="libstdcxx-too-old",
        phrases=(
            "version `GLIBCXX_{version}' not found",
            "version `CXXABI_{version}' not found",
            "symbol: _ZSt28__throw_bad_array_new_length",
        ),
        message="The libstdc++ that was loaded is older than a library needs. A conda environment "
        "often brings an old copy that hides the system's.",
        remedy="Under conda run `conda install -c conda-forge libstdcxx-ng`. Otherwise deploy a "
        f"release that fits this system with {NEW_STACK}.",
    ),
    Rule(
        code="exec-stack",
        phrases=("cannot enable executable stack as shared object requires",),
        message="A library asks for an executable stack, which glibc 2.41 and later refuse. "
        "ONNX Runtime did so up to 1.16.",
        remedy="Run `python -m pip install 'onnxruntime-gpu>=1.17'`, or keep the release and run "
        "`export GLIBC_TUNABLES=glibc.rtld.execstack=2`.",
    ),
    Rule(
        code="numpy-abi",
        phrases=(
            "compiled using NumPy 1.x cannot be run in",
            "_ARRAY_API not found",
            "numpy.core.multiarray failed to import",
            "numpy.dtype size changed, may indicate binary incompatibility",
            "module compiled against ABI version",
        ),
        unless=("module compiled against API version",),
        message="A module built for NumPy 1 was loaded under NumPy 2. ONNX Runtime supports "
        "NumPy 2 from 1.19.",
        remedy="Run `python -m pip install 'numpy<2'`.",
    ),
    Rule(
        code="numpy-abi",
        phrases=("module compiled against API version",),
        message="A module was built for a newer NumPy than the one installed.",
        remedy="Run `python -m pip install --upgrade numpy`; for ONNX Runtime before 1.19, ask "
        "for `'numpy<2'`.",
    ),
    Rule(
        code="library-stray",
        phrases=(
            *(
                f"undefined symbol: {prefix}"
                for prefix in ("cuda", "cublas", "cufft", "cusparse", "nvrtc", "__nvJitLink")
            ),
            "version `libcu ... not found",
            "version libcu ... not defined in file",
            "version libnvJitLink",
        ),
        unless=(", version libcudnn",),
        message="A CUDA library lacks a symbol that another needs, so they come from different "
        "CUDA releases. An older copy is first on the library path.",
        remedy=f"Run `unset LD_LIBRARY_PATH`; for CUDA from pip, follow it with {EXPORT_WHEELS}. "
        f"{DOCTOR} shows where each library comes from.",
    ),
    Rule(
        code="library-stray",
        phrases=("{library}: undefined symbol", ".so: undefined symbol", "symbol lookup error"),
        message="{library|A library} needs a symbol that the libraries loaded with it lack: one "
        "of them is not the version that it was built against.",
        remedy=f"Try again after `unset LD_LIBRARY_PATH LD_PRELOAD`, then run {DOCTOR}.",
        effect_of=STACK_FAULTS,
        weak=True,
    ),
    Rule(
        code="broken-install",
        phrases=(
            "{library}: file too short",
            "{library}: invalid ELF header",
            ".so: file too short",
            ".so: invalid ELF header",
            "ELF load command past end of file",
            "ELF load command address/offset not",
        ),
        message="{library|A library} is empty or damaged, as after an interrupted install or a "
        "full disk.",
        remedy="Check `df -h`, then reinstall the package that owns it; for ONNX Runtime, run "
        f"{REINSTALL}. A libcuda in a container image must be deleted from the image.",
    ),
    Rule(
        code="library-stray",
        phrases=("{library}: wrong ELF class",),
        message="The {library} that was found is built for another word size.",
        remedy="Find the copies with `ldconfig -p | grep {library}`, and take the 32-bit folder "
        "out of LD_LIBRARY_PATH.",
    ),
    Rule(
        code="permission-denied",
        phrases=("failed to map segment from shared object",),
        message="A library could not be mapped: its file system is mounted noexec, or the process "
        "has too little address space.",
        remedy="Check `findmnt -O noexec` and `ulimit -v`. Deploy to another file system with "
        "`--data ort_prefix=FOLDER`.",
    ),
)
