"""Groups of codes and of phrases. A rule's lists may name them."""

MODULE_ERRORS = ("secure-boot", "module-build-failed", "module-flavour", "driver-mismatch")
DRIVER_ERRORS = (
    *MODULE_ERRORS,
    "driver-not-loaded",
    "driver-stub",
    "compat-unsupported",
    "driver-too-old",
    "driver-fault",
    "fabric-manager",
    "gpu-permission",
    "gpu-lost",
    "gpu-busy",
    "container-runtime",
)
STACK_ERRORS = (
    "glibc-too-old",
    "libstdcxx-too-old",
    "exec-stack",
    "numpy-abi",
    "no-kernel-image",
    "ptx-too-new",
    "cudnn-unsupported-gpu",
    "cudnn-incomplete",
    "library-missing",
    "cudnn-mixed",
    "library-stray",
    "broken-install",
)
RUN_ERRORS = (*DRIVER_ERRORS, "no-gpu", *STACK_ERRORS)
FETCH_ERRORS = (
    "disk-full",
    "permission-denied",
    "host-locked",
    "repo-conflict",
    "repo-untrusted",
    "download-failed",
)
# These show only when a kernel runs.
KERNEL_ERRORS = (
    "gpu-busy",
    "gpu-lost",
    "no-kernel-image",
    "ptx-too-new",
    "cudnn-unsupported-gpu",
    "cudnn-incomplete",
    "inference-failed",
)

# Parts of messages, for a rule's `about`.
ABSENT = (
    "not (be )?(found|installed|available|detected|loaded|present|enabled)|missing|unavailable"
    r"|(not|n't|to) (find|load|locate|detect|get|initiali[sz]e)\b"
    r"|\bno (cuda|gpu|nvidia|usable|supported)",
)
CLASH = (r"match|compatib|requires|expect|at least|too (old|new)|unsupported|not support|\bbut\b",)

# How programs print the providers that a session got.
_LISTS = (
    *(f"{word} providers: ['" for word in ("Applied", "Active", "Actual", "Current", "Session")),
    "providers in use: ['",
    *(f"get_providers(){end} ['" for end in ("", ")", ":")),
)
GPU_IN_USE = (
    *(
        f"{lead}{provider}ExecutionProvider"
        for provider in ("CUDA", "Tensorrt")
        for lead in (
            *_LISTS,
            "placed on [",
            "Successfully registered `",
            "Memcpy nodes are added to the graph ... for ",
        )
    ),
    "Some nodes were not assigned to the preferred execution providers",
)
# The session left TensorRT for CUDA, or reached the GPU somehow.
ON_CUDA = (*GPU_IN_USE, "Falling back to ['CUDAExecutionProvider'")
# The session did without TensorRT. If CUDA then fails too, that is a finding of its own.
PAST_TENSORRT = (
    *ON_CUDA,
    "Failed to create TensorrtExecutionProvider",
    "['CUDAExecutionProvider', 'CPUExecutionProvider']",
)
CPU_SESSION = tuple(f"{lead}CPUExecutionProvider']" for lead in _LISTS)
# CUDA is among the available providers, and the session's list lacks it or has the CPU first.
NEVER_ASKED = (
    "CUDAExecutionProvider', 'CPUExecutionProvider'] ... providers: ['CPUExecutionProvider']",
    *(f"{lead}CPUExecutionProvider', 'CUDAExecutionProvider']" for lead in _LISTS),
)
FELL_BACK = (
    "Falling back to ['CPUExecutionProvider']",
    "Falling back to CPUExecutionProvider",
    "Failed to create CUDAExecutionProvider",
    "Attempt to set CUDAExecutionProvider failed",
    "automatically shifted to be executed under CPUExecutionProvider",
    "Failed to start ONNX Runtime with CUDA",
    "fallback to CPU EP has been explicitly disabled",
)
