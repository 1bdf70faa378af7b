"""The statuses of cuDNN, cuBLAS and cuFFT, and cuDNN's trouble with its own parts."""

from ..model import Rule
from .common import DOCTOR, EXPORT_WHEELS, NEW_STACK, RUN_FAULTS

INCOMPLETE = Rule(
    code="cudnn-incomplete",
    phrases=(
        "Unable to load any of {libcudnn",
        "Could not load library libcudnn_",
        "Cannot load symbol cudnn",
        "CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED",
        "CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE",
    ),
    message="cuDNN could not load one of its own parts, which it opens only when they are needed. "
    "The part is absent, or its folder is not on the library path.",
    remedy=f"For a cuDNN from pip, run {EXPORT_WHEELS}. If that does not help, {DOCTOR} names the "
    "copy to reinstall.",
    effect_of=("cudnn-mixed", "driver-not-loaded", "library-missing"),
)

RULES = (
    INCOMPLETE,
    Rule(
        code="cudnn-mixed",
        phrases=(
            "CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH",
            "CUDNN_STATUS_VERSION_MISMATCH",
            "cuDNN version incompatibility",
            "Loaded runtime CuDNN library ... but source was compiled with",
            "undefined symbol: cudnn",
            "undefined symbol: _ZN5cudnn",
            "undefined symbol: _ZTIN5cudnn",
            ", version libcudnn",
        ),
        message="cuDNN's parts came from different releases, or from an older one than the "
        "program needs. The system's copy and one from pip or torch are often both in reach.",
        remedy=f"Put one copy first: for pip's, run {EXPORT_WHEELS}. {DOCTOR} lists every copy.",
    ),
    Rule(
        code="cudnn-unsupported-gpu",
        phrases=("CUDNN_STATUS_ARCH_MISMATCH", "CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH"),
        message="This cuDNN does not support the GPU. Maxwell, Pascal and Volta need 9.10 or "
        "older; Blackwell needs 9.7 or newer.",
        remedy="For those older GPUs run `python -m pip install 'nvidia-cudnn-cu12==9.10.2.21'`. "
        f"{NEW_STACK} chooses cuDNN by the GPU.",
    ),
    Rule(
        code="cudnn-unsupported-gpu",
        phrases=("CUDNN_STATUS_EXECUTION_FAILED",),
        message="cuDNN could not run a kernel. The usual cause is cuDNN 9.11 or later on a "
        "Maxwell, Pascal or Volta GPU; on later GPUs, it is a lack of memory.",
        remedy="If `nvidia-smi --query-gpu=compute_cap --format=csv` shows less than 7.5, run "
        "`python -m pip install 'nvidia-cudnn-cu12==9.10.2.21'`, or deploy with "
        "`--data ort_cudnn=9.10`.",
        effect_of=(*RUN_FAULTS, "inference-failed"),
        weak=True,
    ),
    Rule(
        code="library-missing",
        phrases=(
            "CUDNN_STATUS_RUNTIME_PREREQUISITE_MISSING",
            "CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING",
            "failed to open libnvrtc-builtins",
        ),
        message="NVRTC, with which cuDNN compiles kernels at run time, is missing or incomplete.",
        remedy=f"If it came from pip, run {EXPORT_WHEELS}. Otherwise {DOCTOR} names the package.",
        effect_of=("library-missing",),
        weak=True,
    ),
    Rule(
        code="inference-failed",
        phrases=(
            "CUDNN_STATUS_NOT_INITIALIZED",
            "CUDNN_STATUS_INTERNAL_ERROR",
            "CUBLAS_STATUS_NOT_INITIALIZED",
            "CUBLAS_STATUS_INTERNAL_ERROR",
            "CUBLAS_STATUS_EXECUTION_FAILED",
            "CUBLAS_STATUS_MAPPING_ERROR",
            "CUFFT_INTERNAL_ERROR",
            "CUFFT_EXEC_FAILED",
            "CURAND_STATUS_INITIALIZATION_FAILED",
        ),
        message="A CUDA library failed to start or to run. Either the GPU's memory is nearly "
        "full, or the library was built for another CUDA than the driver runs.",
        remedy="Check `nvidia-smi --query-gpu=memory.free --format=csv`. If there is room, run "
        f"{DOCTOR}.",
        effect_of=(*RUN_FAULTS, "inference-failed"),
        weak=True,
    ),
    # cuDNN also logs these while it tries algorithms, so they count only as a caller's failure.
    Rule(
        code="inference-failed",
        phrases=(
            *(
                f"{lead}: {status}"
                for lead in ("failure {digits}", "error")
                for status in (
                    "CUDNN_STATUS_NOT_SUPPORTED",
                    "CUDNN_STATUS_BAD_PARAM",
                    "CUBLAS_STATUS_NOT_SUPPORTED",
                    "CUBLAS_STATUS_INVALID_VALUE",
                )
            ),
            "CUDNN_FE failure",
        ),
        message="cuDNN or cuBLAS refused an operation: it does not support that shape or type, or "
        "its parts do not belong together.",
        remedy=f"Run {DOCTOR}. If the stack is sound, check the failing node's input shapes.",
        effect_of=RUN_FAULTS,
        weak=True,
    ),
)
