"""A stack on this machine, and the ways in which real hosts break one."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from lab.summary import UNWRAPPED, summary_rows

CHECKOUT = Path(__file__).parents[2]


class Deployed:
    def __init__(self, folder, source):
        self.folder = folder
        self.current = folder / "prefix/default/current"
        self.inventory = folder / "hosts.py"
        data = {"ort_prefix": str(folder / "prefix"), "ort_cuda_source": source}
        data["ort_index_url"] = os.environ.get("ORT_GPU_TEST_INDEX")
        self.inventory.write_text(f"hosts = [('@local', {data!r})]\n")

    @property
    def manifest(self):
        return json.loads((self.current / "manifest.json").read_text())

    def pyinfra(self, *arguments, fault="", **data):
        options = [f"--data={key}={json.dumps(value)}" for key, value in data.items()]
        return self.run("pyinfra", "-y", *options, self.inventory, *arguments, fault=fault)

    def run(self, program, *arguments, fault=""):
        """`fault` is shell text that runs first, in a mount namespace of its own."""
        command = [str(Path(sys.executable).parent / program), *map(str, arguments)]
        if fault:
            command = ["unshare", "-m", "sh", "-ec", f'{fault}\nexec "$@"', "sh", *command]
        result = subprocess.run(
            command,
            cwd=CHECKOUT,
            capture_output=True,
            text=True,
            timeout=1800,
            env=os.environ | UNWRAPPED,
        )
        print(result.stdout, result.stderr)
        return result

    def overlaid(self, *folders):
        """Shell text after which changes to these folders stay inside the namespace."""
        lines = [f"mkdir -p {self.folder}/layers && mount -t tmpfs none {self.folder}/layers"]
        for number, folder in enumerate(folders):
            layer = f"{self.folder}/layers/{number}"
            lines.append(f"mkdir -p {layer}/upper {layer}/work")
            options = f"lowerdir={folder},upperdir={layer}/upper,workdir={layer}/work"
            lines.append(f"mount -t overlay overlay -o {options} {folder}")
        return "\n".join(lines)

    def fault(self, name):
        if name == "no visible device":
            return "export CUDA_VISIBLE_DEVICES="
        if name == "stub driver":
            stub = next(Path("/usr/local").glob("cuda*/lib64/stubs/libcuda.so"), None)
            if not stub:
                pytest.skip("this machine has no toolkit with a stub libcuda")
            folder = self.folder / "stubs"
            link = f"mkdir -p {folder}; ln -sf {stub} {folder}/libcuda.so.1"
            return f"{link}; export LD_LIBRARY_PATH={folder}"
        library, how = name.split()
        folder = Path(self.manifest["libraries"]["libcudnn.so.9"]).resolve().parent
        files = shlex.join(str(path) for path in folder.glob(f"{library}.so*"))
        harm = f"rm {files}" + (f"; touch {files}" if how == "empty" else "")
        return f"{self.overlaid(folder)}\n{harm}"


# Each fault, and the finding that must come first.
FAULTS = {
    "libcudnn absent": "library-missing",
    "libcudnn_engines_precompiled absent": "cudnn-incomplete",
    "libcudnn_engines_precompiled empty": "cudnn-incomplete",
    "libcudnn_heuristic absent": "cudnn-incomplete",
    "libcudnn_heuristic empty": "cudnn-incomplete",
    "libcudnn_engines_runtime_compiled absent": "cudnn-incomplete",
    "libcudnn_graph absent": "cudnn-incomplete",
    "libcudnn_ops absent": "cudnn-incomplete",
    "no visible device": "cpu-fallback",
    "stub driver": "driver-stub",
}


def errors(result):
    """The codes of a run's error findings, in the order in which it ends with them."""
    return re.findall(r"error \[([\w-]+)\]", result.stderr)


def last_line(result):
    """The summary's last row, as one line."""
    return summary_rows(result.stderr)[-1]
