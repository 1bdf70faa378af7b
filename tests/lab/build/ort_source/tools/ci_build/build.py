"""Stands in for ONNX Runtime's build script: the same flags, and a real CMake, Ninja and nvcc.

Only the CUDA provider is compiled, from one kernel. The rest of the wheel is the real release's,
which the tests mount at /opt/prebuilt.
"""

import argparse
import base64
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
PREBUILT = Path("/opt/prebuilt")
VERSION = (SOURCE / "VERSION_NUMBER").read_text().strip()


def parse_arguments():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name in ("build_dir", "config", "cmake_generator", "cuda_home", "cudnn_home"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--parallel", type=int, default=1)
    parser.add_argument("--cmake_extra_defines", nargs="+", default=[])
    # Like the releases before 1.16, it knows no --nvcc_threads or --compile_no_warning_as_error.
    for name in ("update", "build", "skip_tests", "skip_submodule_sync", "allow_running_as_root"):
        parser.add_argument(f"--{name}", action="store_true")
    for name in ("build_wheel", "build_shared_lib", "use_cuda"):
        parser.add_argument(f"--{name}", action="store_true", required=True)
    return parser.parse_args()


def write_wheel(output):
    """Without the C library, as the releases before 1.19 write it."""
    python = f"cp3{sys.version_info.minor}"
    tag, stem = f"{python}-{python}-linux_{platform.machine()}", f"onnxruntime_gpu-{VERSION}"
    files = {
        str(path.relative_to(PREBUILT)): path.read_bytes()
        for path in sorted(PREBUILT.glob("onnxruntime/**/*"))
        if path.is_file() and not path.name.startswith("libonnxruntime.so")
    }
    provider = "libonnxruntime_providers_cuda.so"
    files[f"onnxruntime/capi/{provider}"] = (output / provider).read_bytes()
    about = f"{stem}.dist-info"
    files[f"{about}/METADATA"] = (PREBUILT / about / "METADATA").read_bytes()
    files[f"{about}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    (output / "dist").mkdir(exist_ok=True)
    record = f"{about}/RECORD,,\n"
    with zipfile.ZipFile(output / "dist" / f"{stem}-{tag}.whl", "w") as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record += f"{name},sha256={digest},{len(data)}\n"
        wheel.writestr(f"{about}/RECORD", record)


def main():
    given = parse_arguments()
    if os.geteuid() == 0 and not given.allow_running_as_root:
        sys.exit("Running as root is not allowed.")
    with open("/var/tmp/builds", "a") as count:
        print(*sys.argv[1:], file=count)
    output = Path(given.build_dir, given.config)
    defines = [f"CMAKE_CUDA_COMPILER={given.cuda_home}/bin/nvcc", *given.cmake_extra_defines]
    configure = ["cmake", "-S", SOURCE / "cmake", "-B", output, "-G", given.cmake_generator]
    subprocess.run([*configure, *(f"-D{define}" for define in defines)], check=True)
    subprocess.run(["cmake", "--build", output, "--parallel", str(given.parallel)], check=True)
    while Path("/var/tmp/hold-the-build").exists():
        time.sleep(0.1)
    shutil.copy(PREBUILT / f"onnxruntime/capi/libonnxruntime.so.{VERSION}", output)
    write_wheel(output)


if __name__ == "__main__":
    main()
