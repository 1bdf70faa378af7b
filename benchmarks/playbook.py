"""Runs playbook.yml, with the packages that this tool chose and with its verification."""

import hashlib
import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.measure import Sample, measure
from benchmarks.ways import verification
from lab import LabHost, Repository
from lab.identities import IDENTITIES

HERE = Path(__file__).parent
SITE = "/opt/app/lib/python3.11/site-packages"
RUNTIME = ("cuda-cudart", "cuda-nvrtc", "libcublas", "libcufft", "libcurand", "libnvjitlink")


def variables(manifest: Mapping[str, Any], repository: Repository, index: str) -> dict[str, Any]:
    cuda = manifest["cuda"]
    major, minor = map(int, cuda["version"].split("."))
    key_file = str(IDENTITIES["debian-12"].key_file)
    command, stdin, _ = verification(manifest, "/opt/app")
    return {
        "repository_url": repository.base_url,
        "key_file": key_file,
        "key_sha256": hashlib.sha256((repository.folder / key_file).read_bytes()).hexdigest(),
        "packages": [f"{name}-{major}-{minor}" for name in RUNTIME],
        "loader_files": ["000_cuda.conf", f"{1000 - major}_cuda-{major}.conf"],
        "index_url": index,
        "wheels": [f"{each['name']}=={each['version']}" for each in manifest["packages"]],
        "libraries": f"{cuda['folders'][0]}:{SITE}/nvidia/cudnn/lib",
        # Marked so that Ansible does not look for templates in them.
        "check_command": {"__ansible_unsafe": command},
        "check_input": {"__ansible_unsafe": "\n".join(stdin)},
    }


def run_playbook(
    hosts: Sequence[LabHost], given: Mapping[str, Any], *options: str, changes: bool = False
) -> Sample:
    rows = {
        host.name: {
            "ansible_user": "root",
            "ansible_ssh_common_args": f"-F {host.folder / 'ssh_config'}",
        }
        for host in hosts
    }
    # Short, since a control socket's path is limited.
    with tempfile.TemporaryDirectory() as home:
        inventory = Path(home, "inventory.json")
        inventory.write_text(json.dumps({"all": {"hosts": rows, "vars": given}}))
        return measure(
            ["ansible-playbook", "-i", inventory, HERE / "playbook.yml", *options],
            {"ANSIBLE_CONFIG": HERE / "ansible.cfg", "ANSIBLE_HOME": home},
            expect={"changed=0 ": 0 if changes else len(hosts)},
        )
