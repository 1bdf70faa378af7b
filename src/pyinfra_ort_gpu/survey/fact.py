"""The data of `facts.GpuHost`, whose fields users may rely on.

docs/reference/facts.md describes them. Only the fields that are listed here are returned, so a new
attribute of a class stays internal.
"""

from typing import Any

from ..model import host, stack, wheels
from ..model.findings import Finding
from ..model.fingerprint import Fingerprint

FIELDS: dict[type, str] = {
    host.Host: """
        name os arch glibc prefix glibcxx root user groups kernel container wsl systemd jetson
        pythons minimal_pythons unsafe_pythons driver gpus pci_gpus nvswitch toolkits cudnns
        tensorrts loader build_tools fapolicyd system_record circumstances login
    """,
    host.Os: "id version like codename release",
    host.Jetson: "l4t soc model",
    host.Python: "version path default asked",
    host.Driver: "version flavour smi smi_text libcuda",
    host.Gpu: "index name capability uuid bus_id mig lost",
    host.Toolkit: "version folders libraries nvcc asked",
    host.Cudnn: "version folder cuda_major libraries",
    host.TensorRt: "version folder libraries cuda_major",
    host.Loader: "files cached cuda_link",
    host.Prefix: """
        path free writable unsafe stacks elsewhere shipped models unpacked standalone used attempts
        histories claim own_claim
    """,
    stack.InstalledStack: """
        name folder current manifest newer_format verdict previous previous_spec previous_hashes
        previous_lock damaged gone replaced distributions held orphaned origin watch saved_checks
        unfinished
    """,
    stack.Verdict: "status circumstances at findings models corrupt seconds check",
    Finding: "code severity message remedy kind",
    stack.Origin: "deploy keywords options digest",
    stack.Watch: "period metrics stopped ran",
    stack.Manifest: "generation spec lock",
    stack.Lock: "packages uv by_hand extras system python",
    stack.Artifact: "name version filename sha256 size url",
    stack.Spec: "wheel python cuda cudnn application system_site_packages c_api tensorrt pins",
    stack.PythonChoice: "version path standalone",
    stack.CudaChoice: "version source folders release libraries",
    stack.CudnnChoice: "version folder",
    stack.CApiChoice: "library headers",
    stack.TensorRtChoice: "major releases source folder",
    wheels.Wheel: "build source origin measured feed recipe",
    wheels.Recipe: "architectures cuda source options",
    wheels.OrtBuild: """
        version arch files cuda cudnn_major tensorrt_major libraries rpath sass ptx glibc glibcxx
        exec_stack c_library requires unpacked_size unusual_numpy
    """,
    wheels.WheelFile: "filename sha256 size",
}


def host_fact(surveyed: host.Host) -> dict[str, Any]:
    """Return a surveyed host as plain data: dictionaries, lists, text, numbers and None."""
    return dict(_plain(surveyed))


def _plain(value: Any) -> Any:
    if type(value) in FIELDS:
        return {name: _plain(getattr(value, name)) for name in FIELDS[type(value)].split()}
    if isinstance(value, Fingerprint):
        return str(value)
    if isinstance(value, stack.SavedChecks):
        return [str(value.fingerprint), list(value.gpus)]
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str | int | float | dict | None):
        return value
    return str(value)  # a version
