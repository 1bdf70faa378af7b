"""Ansible inventories, read by Ansible itself, deploy to lab hosts."""

import pytest
import yaml

from lab import finish
from tests.lab.stacks import RELEASES, manifest, statuses, succeeded
from tests.manual import example

pytestmark = pytest.mark.slow

INI = """\
[web]
gpu-[01:02]
[spare]
gpu-99 ansible_connection=winrm
[gpu:children]
web
[gpu:vars]
ansible_host=127.0.0.1
ansible_user=deploy
ansible_become=true
ort_require_gpu=false
ort_version=1.26
"""
YAML = """\
all:
  vars: {ansible_host: 127.0.0.1, ort_require_gpu: false}
  children:
    gpu:
      children:
        web:
          hosts:
            gpu-[01:02]:
          vars: {ort_version: "{{ release }}", release: "1.26"}
"""


@pytest.fixture
def fleet(lab, stack_image, tmp_path):
    """Two hosts, and the variables that reach them."""
    hosts = [lab.start(name, image=stack_image, layered=True) for name in ("gpu-01", "gpu-02")]
    shared = {
        "ort_cuda_source": "wheels",
        "ort_index_url": str(lab.wheels.wheelhouse(*RELEASES)),
        "ansible_ssh_private_key_file": hosts[0].data()["ssh_key"],
    }
    write(tmp_path / "group_vars/gpu.yml", shared)
    for host in hosts:
        known = f"-F /dev/null -o UserKnownHostsFile={host.data()['ssh_known_hosts_file']}"
        own = {"ansible_port": host.port, "ansible_ssh_extra_args": known}
        write(tmp_path / f"host_vars/{host.name}/ssh.yml", own)
    (tmp_path / "inventory.py").write_text(example("ansible-inventory"))
    return hosts


def write(path, variables):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(variables))


def deploy(lab, folder, *options):
    job = ("pyinfra_ort_gpu.deploys.ort_gpu", *options)
    return statuses(succeeded(lab.pyinfra(folder / "inventory.py", *job, cwd=folder)))


def test_an_ini_inventory(lab, fleet, tmp_path):
    (tmp_path / "hosts.ini").write_text(INI)
    write(tmp_path / "host_vars/gpu-02/ort.yml", {"ort_version": "1.32"})
    assert set(deploy(lab, tmp_path, "--limit", "web").values()) == {"staged"}
    assert [manifest(host)["ort"]["version"] for host in fleet] == ["1.26.0", "1.32.0"]


def test_a_yaml_inventory_with_a_vault_a_jump_host_and_a_configuration(lab, fleet, tmp_path):
    jump = lab.start("jump")
    (tmp_path / "hosts.yml").write_text(YAML)
    inventory = tmp_path / "inventory.py"
    inventory.write_text(inventory.read_text().replace("hosts.ini", "hosts.yml"))
    (tmp_path / "password").write_text("open sesame")
    (tmp_path / "ansible.cfg").write_text(
        "[defaults]\nremote_user=deploy\nvault_password_file=password\n"
        "[privilege_escalation]\nbecome=yes\n"
    )
    words = ("encrypt_string", "--name", "release", "1.32")
    vaulted = succeeded(finish(lab.process("ansible-vault", *words, cwd=tmp_path))).stdout
    through = f"ansible_ssh_common_args: -F {jump.folder}/ssh_config -o ProxyJump=plain@jump"
    (tmp_path / "host_vars/gpu-02/more.yml").write_text(f"{vaulted}\n{through}\n")

    assert set(deploy(lab, tmp_path).values()) == {"staged"}
    assert [manifest(host)["ort"]["version"] for host in fleet] == ["1.26.0", "1.32.0"]
    jump.kill()
    rows = lab.ort_gpu("status", inventory, "--json", cwd=tmp_path).json()["hosts"]
    assert [row["status"] for row in rows] == ["ok", "unreachable"]
