"""deploys/driver.py on a real kernel, with real DKMS, udev and reboots."""

import pytest

from lab import vm_gpu
from tests.lab.systems import codes, packages

pytestmark = [pytest.mark.vm, pytest.mark.network]

BROKEN, DEFAULT = "595.45.04", "580.65.06"


def running(vm):
    """The kernel, the module that holds the GPU, and the driver that nvidia-smi reports."""
    return vm.run("""uname -r
        basename $(readlink /sys/bus/pci/devices/0000:1a:00.0/driver || echo none)
        answer=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader) && echo $answer
        true""").stdout.split()


def test_a_driver_outlasts_reboots_a_kernel_update_and_a_failed_replacement(lab):
    first, update = vm_gpu.kernels()
    drivers = [*vm_gpu.driver(DEFAULT), *vm_gpu.driver(BROKEN, compiles=False)]
    nvidia = lab.cuda_repository("debian-12", extra=drivers)
    vm_gpu.publish_dkms(nvidia)
    archive = lab.repository(vm_gpu.DEB)
    vm_gpu.publish_kernel(archive, first)
    host = lab.start("gpu-1", "bookworm-vm").become("debian-12")
    archive.add_to(host, "linux-image-cloud-amd64")
    vm_gpu.give_gpu(lab, host)
    vm = lab.start_vm(host)
    assert running(vm) == [first, "nouveau"]

    def run(**more):
        data = {"ort_repo_url": nvidia.base_url, "ort_repo_fingerprint": nvidia.fingerprint}
        options = {"user": "deploy", "sudo": True, "timeout": 3600}
        result = lab.pyinfra(vm, "deploys/driver.py", data=data | more, **options)
        assert "Traceback" not in result.output, result
        return result

    result = run(ort_driver_reboot=True)
    assert (result.returncode, "rebooted" in result.output) == (0, True), result
    assert running(vm) == [first, "nvidia", DEFAULT]

    # The machine updates itself, and nobody runs the deploy.
    vm_gpu.publish_kernel(archive, update)
    nvidia.upgrade("nvidia|libcuda")
    vm.run("apt-get update && DEBIAN_FRONTEND=noninteractive apt-get -y dist-upgrade")
    vm.reboot()
    assert running(vm) == [update, "nvidia", DEFAULT]
    before = packages(vm)
    assert before["nvidia-kernel-open-dkms"] == f"{DEFAULT}-1"
    assert run().returncode == 0

    result = run(ort_driver=595, ort_driver_reboot=True)
    assert codes(result, vm) == {"module-build-failed"}, result
    assert "This kernel is not supported" in result.output
    assert vm.run("dpkg --audit").stdout == ""
    vm.reboot()
    assert running(vm) == [update, "nvidia", DEFAULT]
    assert packages(vm) == before
