"""What ONNX Runtime itself says."""

from ..model import Rule
from .common import (
    DOCTOR,
    EXPORT_WHEELS,
    NEW_STACK,
    REINSTALL,
    RUN_FAULTS,
)

_CPU_ONLY = "['CPUExecutionProvider']"
_FELL_BACK = (
    f"Falling back to {_CPU_ONLY}",
    "Falling back to CPUExecutionProvider",
    "Failed to create CUDAExecutionProvider",
    "fallback to CPU EP has been explicitly disabled",
    *(
        f"{lead} {_CPU_ONLY}"
        for lead in (
            "Applied providers:",
            "Active providers:",
            "Session providers:",
            "get_providers()",
            "get_providers())",
            "get_providers():",
        )
    ),
)

RULES = (
    Rule(
        code="cpu-wheel-shadow",
        phrases=(
            "Specified provider 'CUDAExecutionProvider' is not in available provider names",
            "{not_argument}['AzureExecutionProvider', 'CPUExecutionProvider']",
            "Available providers: 'AzureExecutionProvider, CPUExecutionProvider'",
            "CUDA execution provider is not enabled in this build",
        ),
        message="The ONNX Runtime that was imported is the CPU build. The packages onnxruntime "
        "and onnxruntime-gpu share one folder, and the last one installed wins.",
        remedy=f"`python -m pip show onnxruntime` says what asked for it. Run {REINSTALL}.",
    ),
    Rule(
        code="cpu-wheel-shadow",
        phrases=("{not_argument}" + _CPU_ONLY,),
        unless=(*_FELL_BACK, "'CUDAExecutionProvider', 'CPUExecutionProvider']"),
        message="Only the CPU provider is listed. If these are the available providers, the "
        "package onnxruntime has replaced onnxruntime-gpu; if a session's, it fell back.",
        remedy=f"If `python -m pip show onnxruntime` finds that package, run {REINSTALL}. "
        f"Otherwise run {DOCTOR}.",
        effect_of=(*RUN_FAULTS, "cpu-wheel-shadow"),
        weak=True,
    ),
    # ONNX Runtime gives this advice whatever kept the provider from loading.
    Rule(
        code="library-missing",
        phrases=(
            "Require cuDNN {cudnn}.* and CUDA {version}.*",
            "libonnxruntime_providers_cuda.so with error",
            "CUDA_PATH is set but CUDA wasn't able to be loaded",
        ),
        message="The CUDA provider did not load. It needs cuDNN {cudnn|as in its build} and CUDA "
        "{version|as in its build}; one is absent, of another major, or out of the loader's reach.",
        remedy=f"{DOCTOR} says which. For libraries from pip run {EXPORT_WHEELS}. On a Jetson use "
        "a wheel built for its JetPack.",
        effect_of=RUN_FAULTS,
        weak=True,
    ),
    Rule(
        code="library-missing",
        phrases=("cuDNN is unavailable or disabled", "cuFFT is unavailable"),
        message="The CUDA provider loaded without cuDNN or cuFFT, which it opens at run time, so "
        "the operators that need them fail.",
        remedy=f"Run `python -m pip install 'onnxruntime-gpu[cuda,cudnn]'` and {EXPORT_WHEELS}.",
        effect_of=("library-missing", "cudnn-incomplete", "cudnn-mixed", "broken-install"),
        weak=True,
    ),
    Rule(
        code="library-missing",
        phrases=("Please install TensorRT libraries as mentioned in the GPU requirements page",),
        unless=("{library}: cannot open shared object file",),
        message="The TensorRT provider did not load.",
        remedy="Deploy with `--data ort_tensorrt=true`, or leave TensorrtExecutionProvider out of "
        "the session's providers.",
        effect_of=RUN_FAULTS,
        weak=True,
    ),
    Rule(
        code="broken-install",
        phrases=(
            "module 'onnxruntime' has no attribute 'InferenceSession'",
            "module 'onnxruntime' has no attribute 'SessionOptions'",
            "module 'onnxruntime' has no attribute 'get_",
            "module 'onnxruntime' has no attribute '__version__'",
            "from 'onnxruntime' (unknown location)",
            "No module named 'onnxruntime.capi",
            "cannot import name ... from 'onnxruntime.capi",
        ),
        message="The onnxruntime folder is half there. Removing one of onnxruntime and "
        "onnxruntime-gpu deletes the files that they share.",
        remedy=f"Run {REINSTALL}.",
        effect_of=("glibc-too-old", "libstdcxx-too-old", "exec-stack", "numpy-abi"),
    ),
    Rule(
        code="not-installed",
        phrases=("No module named 'onnxruntime'",),
        unless=("No module named 'onnxruntime.",),
        message="This Python has no ONNX Runtime.",
        remedy=f"Run the program with a stack's `current/bin/python`; {NEW_STACK} makes one.",
    ),
    Rule(
        code="cpu-fallback",
        phrases=_FELL_BACK,
        message="The session did not get the GPU. Unless fallback is turned off, it runs on the "
        "CPU and the program exits as if all were well.",
        remedy=f"Mend any cause named above, or run {DOCTOR} to find it.",
    ),
    Rule(
        code="inference-failed",
        phrases=("you are required to explicitly set the providers parameter",),
        message="This release of ONNX Runtime does not choose providers by itself.",
        remedy='Pass `providers=["CUDAExecutionProvider"]` to InferenceSession.',
    ),
    Rule(
        code="inference-failed",
        phrases=(
            "Unsupported model IR version",
            "Current official support for domain ai.onnx is till opset",
        ),
        message="The model's format or opset is newer than this ONNX Runtime reads.",
        remedy="Export it with a lower `ir_version` and opset, or deploy with "
        "`--data ort_upgrade=true`.",
    ),
    Rule(
        code="inference-failed",
        phrases=("Non-zero status code returned while running",),
        message="A node of the model failed, and the log names no fault of the set-up.",
        remedy=f"Run {DOCTOR}. If the stack is sound, check the model's inputs.",
        effect_of=(*RUN_FAULTS, "inference-failed"),
        summary=True,
    ),
)
