"""The survey's script on real hosts, with nvidia-smi in each of its states."""

import json
from dataclasses import replace

from lab import GPUS

LOST, MIG = replace(GPUS["T4"], lost=True), replace(GPUS["H100"], mig=True)

# The GPUs and options of a host; then the capabilities that must be found, and the findings.
CASES = {
    "off-the-path": (["H100"], {"smi": "/usr/local/nvidia/bin/nvidia-smi"}, ["9.0"], []),
    "too-old": (["V100", "T4"], {"driver": "470.57.02", "open_module": False}, ["7.0", "7.5"], []),
    "hanging": (["H100"], {"failure": "hang"}, ["9.0"], ["driver-fault"]),
    "no-library": (["T4"], {"failure": "no-library"}, ["7.5"], []),
    "one-dead": (["H100", LOST], {}, ["9.0", "7.5"], ["gpu-lost"]),
    "mig": ([MIG], {}, ["9.0"], []),
    "mismatch": (["T4"], {"failure": "mismatch"}, ["7.5"], ["driver-mismatch"]),
    "no-driver": (["T4"], {"failure": "no-driver"}, [], ["driver-not-loaded"]),
    "flavour": (["B200"], {"failure": "no-devices", "open_module": False}, [], ["module-flavour"]),
}


def test_gpus_are_found_in_one_command_however_nvidia_smi_answers(lab):
    hosts = [lab.start(name) for name in CASES]
    for host in hosts:
        gpus, options, _, _ = CASES[host.name]
        host.fake_gpu(*gpus, **options)
        host.write("/etc/ld.so.conf.d/latin1.conf", b"/opt/caf\xe9\n")
    data = {"ort_response_timeout": 15, "ort_cuda_source": "wheels"}
    result = lab.pyinfra(hosts, "--json", "fact", "facts.GpuHost", data=data)
    (surveys,) = json.loads(result.stdout).values()
    assert [host.commands() for host in hosts] == [1] * len(hosts)

    plans = json.loads(lab.ort_gpu("plan", lab.inventory(hosts, data), "--json").stdout)["hosts"]
    for plan, (name, (_, _, capabilities, codes)) in zip(plans, CASES.items(), strict=True):
        assert [gpu["capability"] for gpu in surveys[name]["gpus"]] == capabilities, name
        assert [f["code"] for f in plan["findings"]] == codes, name

    assert surveys["mig"]["gpus"][0]["mig"][0].startswith("MIG-")
    assert [gpu["lost"] for gpu in surveys["one-dead"]["gpus"]] == [False, True]
    host = surveys["mig"]
    assert (host["os"]["id"], host["arch"], host["glibc"], host["glibcxx"]) == (
        "debian",
        "x86_64",
        "2.36",
        "3.4.30",
    )
    assert [(python["version"], python["default"]) for python in host["pythons"]] == [
        ("3.11", True)
    ]
    assert host["prefix"]["free"] > 0
