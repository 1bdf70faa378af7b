"""Stand-ins for ONNX Runtime's source and NVIDIA's toolkit, around a real nvcc and a real wheel."""

import base64
import os
import shutil
import subprocess
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from lab import wheels
from lab.cache import cached, tool
from tests.programs import program

SOURCE = Path(__file__).parent / "ort_source"
HEADERS = SOURCE / "include/onnxruntime/core/session"
PRINT_RELEASE = """
#include <onnxruntime_c_api.h>
#include <stdio.h>
int main(void) { return puts(OrtGetApiBase()->GetVersionString()) < 0; }
"""


def nvcc():
    """A toolkit's folder, from NVIDIA's own wheels of the CUDA 13.0 compiler."""
    files = wheels.download("cuda-toolkit[nvcc,crt,nvvm,cudart,cccl]==13.0.*")

    def unpack(folder):
        for file in files:
            with zipfile.ZipFile(file) as wheel:
                wheel.extractall(folder)
        home = folder / "nvidia/cu13"
        for executable in home.glob("**/bin/*"):
            executable.chmod(0o755)
        (home / "lib64").symlink_to("lib")
        (home / "lib/libcudart.so").symlink_to("libcudart.so.13")

    return cached("unpacked/nvcc", files, unpack) / "nvidia/cu13"


def prebuilt(release):
    """The real wheel, unpacked, without its GPU providers and its tools."""
    file = wheels.onnxruntime(release)[0]
    left_out = ("_cuda.so", "_tensorrt.so", "/transformers/", "/quantization/", "/tools/")

    def unpack(folder):
        with zipfile.ZipFile(file) as wheel:
            names = [n for n in wheel.namelist() if not any(part in n for part in left_out)]
            wheel.extractall(folder, names)

    return cached("unpacked/prebuilt", (file, left_out), unpack)


def small_wheel(folder, release, provider, tag="cp311-cp311-manylinux_2_28_x86_64", label=""):
    """The real release around another CUDA provider. With a `label`, it claims that release."""
    top = prebuilt(release)
    files = {
        str(path.relative_to(top)): path.read_bytes()
        for path in sorted(top.glob("onnxruntime/**/*"))
        if path.is_file() and not path.name.startswith("libonnxruntime.so")
    }
    files["onnxruntime/capi/libonnxruntime_providers_cuda.so"] = provider
    label = label or release
    package = "onnxruntime/__init__.py"
    files[package] = files[package].replace(release.encode(), label.encode())
    return wheels.build(folder, "onnxruntime-gpu", label, files, requires=["numpy"], tag=tag)


@contextmanager
def git_server(folder, tag, login, dependencies=""):
    """Serves the stand-in source at one tag, behind a password. Yields the URL with it."""
    shutil.copytree(SOURCE, folder / "ort.git")
    (folder / "ort.git/cmake/deps.txt").write_text(dependencies)
    author = ["-c", "user.name=lab", "-c", "user.email=lab@localhost"]
    git = [program("git"), "-C", folder / "ort.git", *author]
    for command in (["init"], ["add", "."], ["commit", "-m", "Stand in"], ["tag", tag]):
        tool(*git, *command)

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            if (
                self.headers["Authorization"]
                != f"Basic {base64.b64encode(login.encode()).decode()}"
            ):
                return self.send_error(403)
            path, _, query = self.path.partition("?")
            variables = {
                "PATH": os.environ["PATH"],
                "GIT_PROJECT_ROOT": str(folder),
                "GIT_HTTP_EXPORT_ALL": "1",
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "REQUEST_METHOD": self.command,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            }
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = subprocess.check_output(["git", "http-backend"], input=body, env=variables)
            return self.wfile.write(b"HTTP/1.0 200 OK\r\n" + reply)

        do_GET = do_POST = answer  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://{login}@127.0.0.1:{server.server_address[1]}/ort.git"
        finally:
            server.shutdown()
