"""Python environments on a lab host, for doctor to examine and to repair."""

import itertools
import shlex

import uv

TOOLKIT_12 = "cuda-toolkit[cublas,cudart,cufft,curand,nvrtc]==12.8.*"
CUDA_12 = (TOOLKIT_12, "nvidia-cudnn-cu12==9.29.0.40")
CUDA_13 = ("cuda-toolkit[cublas,cudart,cufft,curand,nvrtc]==13.0.*", "nvidia-cudnn-cu13")
CUDA_11 = ("cuda-toolkit[cublas,cudart,cufft,curand,nvrtc]==11.8.*", "nvidia-cudnn-cu11==8.*")
ORT_12, ORT_13 = "onnxruntime-gpu==1.26.0", "onnxruntime-gpu==1.32.0"
LOGIN = ("LD_LIBRARY_PATH", "LD_PRELOAD", "CUDA_VISIBLE_DEVICES", "PYTHONPATH")
SYSTEM = "/usr/lib/x86_64-linux-gnu"
numbers = itertools.count()


def start_machine(lab, name="patient", **options):
    """Start a host for many environments, so that uv unpacks each wheel once."""
    extra = ["onnxruntime==1.26.0", "pip"]
    wheels = lab.wheels.wheelhouse("1.18.1", "1.26.0", "1.32.0", extra=extra)
    index = lab.serve()
    lab.wheels.link(index.folder, wheels.iterdir())
    binds = {"/usr/local/bin/uv": uv.find_uv_bin(), **options.pop("binds", {})}
    host = lab.start(name, binds=binds, **options)
    # Compiled once in uv's cache, NumPy is not compiled again by each look at an environment.
    Patient(lab, host, index).install("numpy")
    host.run("cd .cache/uv/archive*/*/numpy/.. && python3 -c 'import numpy.random'")
    return host, index


class Patient:
    """A virtual environment without pip, and the variables of the login that uses it."""

    def __init__(self, lab, host, index):
        self.lab, self.host, self.index = lab, host, index
        self.move_to(f"/srv/my env {next(numbers)}")
        self.login = {}
        host.run("cp -n /etc/environment /etc/environment.orig || true")

    def move_to(self, folder):
        self.folder = folder
        self.python = f"{folder}/bin/python"
        self.site = f"{folder}/lib/python3.11/site-packages"

    def run(self, command):
        indexes = dict.fromkeys(("UV_DEFAULT_INDEX", "PIP_INDEX_URL"), self.index.index_url)
        return self.host.run(command, env=indexes | self.login)

    def install(self, *requirements):
        self.run(shlex.join(["uv", "venv", "-q", "--allow-existing", self.folder]))
        self.run(shlex.join(["uv", "pip", "install", "--python", self.python, *requirements]))

    def export_wheels(self):
        found = self.run(f"ls -d {shlex.quote(self.site)}/nvidia/*/lib").stdout.splitlines()
        self.login["LD_LIBRARY_PATH"] = ":".join(found)

    def replace(self, path, content=b""):
        """Not in place: the file is a hard link into uv's cache."""
        self.run(shlex.join(["rm", "-f", path]))
        self.host.write(path, content)

    def corrupt(self, path):
        """Change a stand-in's marker in place. It still loads, and keeps its size and time."""
        content, file = self.host.read_bytes(path), shlex.quote(path)
        self.run(f"touch -r {file} /run/time")
        self.host.write(path, content.replace(b"lab_lib", b"lab_LIB"))
        self.run(f"touch -r /run/time {file}")

    def log_in(self):
        lines = "".join(f'{name}="{value}"\n' for name, value in self.login.items())
        self.host.write("/etc/environment", self.host.read("/etc/environment.orig") + lines)

    def doctor(self, *options, python=True, **inventory):
        self.log_in()
        options += ("--python", self.python) if python else ()
        path = self.lab.inventory(self.host, **inventory)
        result = self.lab.ort_gpu("doctor", path, "--json", *options)
        (self.report,) = result.json()["hosts"]
        errors = [f for f in self.report["findings"] if f["severity"] == "error"]
        assert result.returncode == (1 if errors else 0), result
        self.findings = [f for f in self.report["findings"] if f["code"] != "no-gpu"]
        return [finding["code"] for finding in self.findings]

    def fix_arguments(self, user="root", **data):
        data = {"ort_require_gpu": False, "ort_index_url": self.index.index_url} | data
        return "doctor", self.lab.inventory(self.host, data, user), "--python", self.python, "--fix"

    def fix(self, *options, **data):
        """Run `--fix -y`, and return what became of it."""
        self.log_in()
        result = self.lab.ort_gpu(*self.fix_arguments(**data), *options, "-y", "--json")
        (self.report,) = result.json()["hosts"]
        self.fixed = self.report["fix"]
        assert (result.returncode == 0) == (self.fixed["status"] in ("mended", "needless")), result
        return self.fixed["status"]

    def files(self):
        """Every name in the environment, with each file's inode, size, time and mode."""
        listing = "-type d -printf '%p %m\\n' -o -printf '%p %i %s %T@ %m %l\\n'"
        return self.run(f"find {shlex.quote(self.folder)} {listing} | sort").stdout

    def packages(self):
        lines = self.run(shlex.join(["uv", "pip", "freeze", "--python", self.python])).stdout
        return dict(line.partition("==")[::2] for line in lines.splitlines())

    def paste(self):
        said = self.run(f"{self.findings[0]['remedy']} && env").stdout.splitlines()
        pairs = (line.partition("=") for line in said)
        self.login = {name: value for name, _, value in pairs if name in LOGIN}

    def is_cured(self):
        self.paste()
        return self.doctor() == [] and self.environment["status"] == "staged"

    @property
    def environment(self):
        return self.report["environments"][0]

    @property
    def message(self):
        return self.findings[0]["message"]
