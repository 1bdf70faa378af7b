"""Commands and groups of causes that several rules share."""

DOCTOR = '`ort-gpu doctor --python "$(command -v python)"`'
REINSTALL = (
    "`python -m pip uninstall -y onnxruntime onnxruntime-gpu "
    "&& python -m pip install onnxruntime-gpu`"
)
INSTALL_DRIVER = "`pyinfra INVENTORY deploys/driver.py`"
NEW_STACK = "`ort-gpu init && pyinfra inventory.py deploys/ort_gpu.py`"
KERNEL_LOG = "`sudo dmesg | grep -E 'NVRM|nvidia'`"
# NVIDIA's wheels put their libraries where the loader does not look.
EXPORT_WHEELS = (
    "`export LD_LIBRARY_PATH=\"$(python -c 'import glob, sysconfig; print(*glob.glob("
    'sysconfig.get_path("purelib") + "/nvidia/*/lib"), sep=":")\')'
    '${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"`'
)

MODULE_FAULTS = ("secure-boot", "module-build-failed", "module-flavour", "driver-mismatch")
DRIVER_FAULTS = (
    *MODULE_FAULTS,
    "driver-not-loaded",
    "driver-stub",
    "compat-unsupported",
    "driver-too-old",
    "driver-fault",
    "fabric-manager",
    "gpu-permission",
    "gpu-lost",
    "gpu-busy",
)
STACK_FAULTS = (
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
RUN_FAULTS = (*DRIVER_FAULTS, "no-gpu", *STACK_FAULTS)
FETCH_FAULTS = (
    "disk-full",
    "permission-denied",
    "host-locked",
    "repo-conflict",
    "repo-untrusted",
    "download-failed",
)
