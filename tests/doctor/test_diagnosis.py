"""Diagnoses of what the lab cannot set up: real GPUs' answers, conda, Jetsons, other glibcs."""

from dataclasses import replace

import pytest
from packaging.version import Version

from pyinfra_ort_gpu.catalog.store import PACKAGE_DATA, read_catalog
from pyinfra_ort_gpu.doctor.case import Case
from pyinfra_ort_gpu.doctor.diagnosis import diagnose, subject_of
from pyinfra_ort_gpu.doctor.environment import Binary, Distribution, Environment, Ort, Search, Torch
from pyinfra_ort_gpu.model.nvidia import cudnn_libraries
from pyinfra_ort_gpu.onhost.judge import Run, judge
from pyinfra_ort_gpu.resolve import Target
from pyinfra_ort_gpu.settings import StackSettings
from pyinfra_ort_gpu.survey.described import describe_host
from pyinfra_ort_gpu.verify.job import checks_for

CATALOG = read_catalog(PACKAGE_DATA)
SITE, SYSTEM, TOOLKIT = "/venv/site", "/usr/lib/x86_64-linux-gnu", "/usr/local/cuda/lib64"
WHEEL = f"{SITE}/nvidia/cudnn/lib"
CONV_IS_WRONG = [{"step": "Conv", "seen": {"error": 0.18}}, {"result": None}]


class Scene:
    """A healthy venv on a host whose CUDA and cuDNN are in the loader's cache."""

    def __init__(self, release="1.32.0", gpu="9.0", driver="580.178.04", cudnn="9.14.0", **host):
        entry = {"os": "ubuntu", "os_version": "24.04", "arch": "x86_64", "pythons": ["3.11"]}
        self.host = describe_host(entry | {"driver": driver, "gpus": [gpu]} | host)
        self.build = next(b for b in CATALOG.ort if (str(b.version), b.arch) == (release, "x86_64"))
        self.folders, self.path, self.more = {}, [], {}
        self.distributions = [Distribution("onnxruntime-gpu", self.build.version, SITE)]
        self.add(SYSTEM, "libstdc++.so.6", glibcxx="3.4.33")
        self.add(SYSTEM, "libcuda.so.1")
        for name in self.build.libraries:
            if "cudnn" not in name:
                self.add(TOOLKIT, name)
        self.add_cudnn(SYSTEM, cudnn)
        module = Binary("module.so", self.host.arch, exec_stack=self.build.exec_stack)
        provider = replace(module, needed=self.build.libraries, sass=self.build.sass)
        folder = f"{SITE}/onnxruntime"
        self.ort = Ort(folder, self.build.version, self.build.cuda, module, provider, (), True)

    def add(self, folder, soname, file=None, **facts):
        binary = Binary(f"{folder}/{file or soname}", self.host.arch, soname, **facts)
        self.folders.setdefault(folder, {}).update(dict.fromkeys((soname, file or soname), binary))

    def add_cudnn(self, folder, version, project=None):
        major = Version(version).major
        for name in cudnn_libraries(major):
            file = name if project else name + version.removeprefix(str(major))
            self.add(folder, name, file, runpath=(folder,))
        if project:
            files = {f"nvidia/cudnn/lib/{name}": 1 for name in cudnn_libraries(major)}
            self.distributions.append(Distribution(project, Version(version), SITE, files))

    def empty(self, folder, stem):
        for name, binary in self.folders[folder].items():
            if name.startswith(f"{stem}."):
                self.folders[folder][name] = Binary(binary.real)

    @property
    def case(self):
        cache = tuple((name, f) for f in (TOOLKIT, SYSTEM) for name in self.folders.get(f, ()))
        search = Search(self.folders, tuple((f, f) for f in self.path), cache, (SYSTEM,))
        environment = Environment(
            *("/venv/bin/python", Version("3.11"), "/venv", SITE),
            *(Binary("python", self.host.arch), search, self.ort),
            distributions=tuple(self.distributions),
            tools={"pip": "pip", "apt-get": "apt-get"},
        )
        target = Target(self.host.driver.version, self.host.gpus)
        return Case(self.host, target, replace(environment, **self.more), CATALOG)

    def codes(self, *runs):
        """Each run is the probe's events and its log, which the real judge reads."""
        job = checks_for(StackSettings(), self.case.target, self.build, {}) | subject_of(self.case)
        runs = [Run(job["gpus"][0], events, -6, log) for events, log in runs]
        answer = {
            "findings": [finding for run in runs for finding in judge(run, job)],
            "log": "\n".join(run.log for run in runs),
            "runs": [{"errors": run.errors(), "loaded": run.loaded} for run in runs],
        }
        self.findings = diagnose(self.case, answer)
        return [finding.code for finding in self.findings]

    @property
    def remedy(self):
        return self.findings[0].remedy


@pytest.mark.parametrize(
    "build", [b for b in CATALOG.ort if b.arch == "x86_64"][::3], ids=lambda b: str(b.version)
)
def test_every_kind_of_release_is_known_by_its_binaries(build):
    scene = Scene(str(build.version), "8.0", cudnn=f"{build.cudnn_major}.9.0")
    assert scene.case.build == build
    assert set(scene.codes()) <= {"wheel-defect"}


def test_wrong_numbers_are_traced_to_the_empty_part():
    scene = Scene()
    scene.empty(SYSTEM, "libcudnn_heuristic")
    assert scene.codes((CONV_IS_WRONG, "")) == ["cudnn-incomplete", "wrong-result"]
    assert scene.remedy.startswith('apt-get install -y --reinstall "$(dpkg -S /usr/lib/')
    assert not any("deploys/" in finding.remedy for finding in scene.findings)


def test_a_cudnn_that_does_not_load_is_missing_whatever_the_log_suggests():
    scene = Scene()
    for name in cudnn_libraries(9):
        scene.empty(SYSTEM, name.partition(".")[0])
    log = "Unable to load any of {libcudnn_graph.so.9.14.0, libcudnn_graph.so.9}"
    assert scene.codes(([{"step": "Conv"}], log)) == ["library-missing", "inference-failed"]


def test_a_failure_without_a_cause_in_the_files_is_still_reported():
    scene = Scene()
    assert scene.codes((CONV_IS_WRONG, "")) == ["wrong-result"]
    assert "deploys/" not in scene.remedy


def test_hiding_every_gpu_is_an_error_and_hiding_some_is_not(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    hidden = ([{"step": "driver", "seen": {"hidden": True}}, {"result": None}], "")
    right = ([{"step": "Conv", "seen": {"error": 0}}, {"result": None}], "")
    scene = Scene()
    assert (scene.codes(hidden), scene.findings[0].severity) == (["cpu-fallback"], "error")
    assert (scene.codes(hidden, right), scene.findings[0].severity) == (["cpu-fallback"], "info")


@pytest.mark.parametrize(("path", "codes"), [([], []), ([SYSTEM], ["cudnn-mixed"]), ([WHEEL], [])])
def test_preload_dlls_mixes_cudnn_only_with_the_systems_folder_on_the_path(path, codes):
    scene = Scene()
    scene.add_cudnn(WHEEL, "9.19.0.56", "nvidia-cudnn-cu13")
    scene.path = path
    assert scene.codes() == codes


def test_a_part_with_the_full_version_in_its_name_beats_the_path():
    scene = Scene()
    scene.add_cudnn(WHEEL, "9.14.0.64", "nvidia-cudnn-cu13")
    scene.path = [WHEEL]
    assert scene.case.libraries["libcudnn_ops.so.9"].folder == SYSTEM
    loaded = [f"{WHEEL}/libcudnn.so.9", f"{SYSTEM}/libcudnn_ops.so.9.14.0"]
    assert scene.codes(([{"loaded": loaded}, {"result": None}], "")) == []  # of one release
    loaded.append("/elsewhere/libcudnn_cnn.so.9")
    assert scene.codes(([{"loaded": loaded}, {"result": None}], "")) == ["cudnn-mixed"]


def test_a_cudnn_for_another_cuda():
    scene = Scene()
    scene.add_cudnn(WHEEL, "9.19.0.56", "nvidia-cudnn-cu12")
    scene.path = [WHEEL]
    assert scene.codes() == ["cudnn-mixed"]
    assert "uninstall -y nvidia-cudnn-cu12 && " in scene.remedy
    assert "install nvidia-cudnn-cu13==" in scene.remedy


def test_a_torch_for_another_cuda_is_a_warning_while_all_is_found():
    scene = Scene()
    scene.more["torch"] = Torch(f"{SITE}/torch", "2.5.0", Version("12.4"))
    assert (scene.codes(), scene.findings[0].severity) == (["cudnn-mixed"], "warning")


def test_a_cudnn_that_has_dropped_the_gpu():
    scene = Scene("1.26.0", "6.1")
    assert scene.codes() == ["cudnn-unsupported-gpu"]
    assert "nvidia-cudnn-cu12==9.10." in scene.remedy


@pytest.mark.parametrize(
    ("scene", "code", "release"),
    [
        ({"driver": "550.54.15"}, "driver-too-old", "1.26.0"),
        ({"release": "1.20.2", "driver": "525.105.17"}, "ptx-too-new", "1.26.0"),
        ({"gpu": "7.0", "cudnn": "9.10.2"}, "no-kernel-image", "1.26.0"),
        (
            {"release": "1.16.3", "gpu": "8.0", "cudnn": "8.9.7", "glibc": "2.41"},
            "exec-stack",
            "1.18.1",
        ),
    ],
)
def test_a_build_that_does_not_fit_is_replaced_by_one_that_does(scene, code, release):
    scene = Scene(**scene)
    assert scene.codes() == [code]
    assert f"install onnxruntime-gpu=={release}" in scene.remedy


def test_a_newer_compat_library_stands_in_for_an_old_driver():
    scene = Scene(driver="550.54.15")
    scene.add("/usr/local/cuda/compat", "libcuda.so.1", "libcuda.so.580.65.06")
    scene.path = ["/usr/local/cuda/compat"]
    assert (scene.codes(), scene.findings[0].severity) == (["compat-unsupported"], "warning")


def test_a_driver_library_where_the_loader_does_not_look():
    scene = Scene()
    del scene.folders[SYSTEM]["libcuda.so.1"]
    scene.add("/usr/local/nvidia/lib64", "libcuda.so.1")
    assert scene.codes() == ["driver-not-loaded"]
    assert scene.remedy.startswith("export LD_LIBRARY_PATH=/usr/local/nvidia/lib64")


def test_condas_rpath_outranks_the_path():
    scene = Scene()
    scene.add("/venv/lib", "libstdc++.so.6", glibcxx="3.4.19")
    scene.path = [SYSTEM]
    program = Binary("python", "x86_64", rpath=("/venv/lib",))
    scene.more = {"program": program, "tools": {"conda": "conda"}}
    assert scene.codes() == ["libstdcxx-too-old"]
    assert scene.remedy == "conda install -y -p /venv -c conda-forge 'libstdcxx-ng>=12'"


def test_a_jetson_wheel_is_not_taken_for_the_published_one_of_its_version():
    jetson = {"arch": "aarch64", "os_version": "22.04", "l4t": "36.4.0", "pythons": ["3.10"]}
    scene = Scene("1.19.0", "8.7", None, "9.3.0", **jetson)
    needs = ("libcudart.so.12", "libcudnn.so.8")
    scene.ort = replace(scene.ort, provider=replace(scene.ort.provider, needed=needs, sass=("87",)))
    scene.more["version"] = Version("3.10")
    assert scene.codes() == ["jetpack-mismatch"]
    assert "cuDNN 8, and JetPack 6.1" in scene.findings[0].message
    assert "install https://" in scene.remedy


@pytest.mark.parametrize(
    ("tools", "start"),
    [
        ({"uv": "/bin/uv"}, "/bin/uv pip install --python /venv/bin/python 'numpy<2'"),
        ({"ensurepip": "x"}, "/venv/bin/python -m ensurepip && /venv/bin/python -m pip install"),
        ({"pip3": "/bin/pip3"}, "/bin/pip3 --python /venv/bin/python install"),
        ({"apt-get": "x"}, "apt-get install -y python3.11-venv && /venv/bin/python -m ensurepip"),
        ({"pip": "x", "managed": "x"}, "/venv/bin/python -m pip install --break-system-packages"),
    ],
)
def test_the_remedy_uses_the_installer_that_is_there(tools, start):
    scene = Scene("1.18.1", "8.0", cudnn="8.9.7")
    scene.distributions.append(Distribution("numpy", Version("2.1"), SITE))
    scene.more["tools"] = tools
    assert scene.codes() == ["numpy-abi"]
    assert scene.remedy.startswith(start)


def test_conda_reinstalls_the_package_that_owns_the_file():
    scene = Scene()
    scene.empty(SYSTEM, "libcudnn_ops")
    scene.more["conda"] = {f"{SYSTEM}/libcudnn.so.9.14.0": "libcudnn"}
    scene.more["tools"] = {"conda": "mamba"}
    assert scene.codes() == ["cudnn-incomplete"]
    assert scene.remedy == "mamba install -y -p /venv --force-reinstall libcudnn"


def test_packages_that_were_copied_from_another_python():
    scene = Scene()
    module = replace(scene.ort.module, real="state.cpython-312-x86_64-linux-gnu.so")
    scene.ort = replace(scene.ort, module=module)
    assert [finding.code for finding in diagnose(scene.case)] == ["broken-install"]


def test_a_cpu_package_earlier_on_the_path_hides_the_gpu_one():
    scene = Scene()
    scene.ort = replace(scene.ort, folder="/app/vendor/onnxruntime", provider=None)
    scene.more["variables"] = {"PYTHONPATH": "/app/vendor"}
    assert (scene.codes(), scene.remedy) == (["cpu-wheel-shadow"], "unset PYTHONPATH")
