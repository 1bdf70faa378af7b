"""Lock files, bundles, and hosts that have neither a network nor a Python."""

import shutil

import pytest
from packaging.pylock import Pylock

from lab import finish
from pyinfra_ort_gpu.catalog.tables import parse_toml
from tests.lab import systems
from tests.lab.stacks import deploy, findings, manifest, serves, settings, succeeded

T4 = {"driver": "580.65.06", "gpus": ["7.5"]}


def test_a_lock_holds_a_fleet_to_its_files_and_says_when_it_no_longer_fits(
    lab, serving, index, tmp_path
):
    wanted = {"locks": str(tmp_path), "assume": T4}
    inventory = lab.inventory(serving, settings(index, **wanted))
    assert "wrote" in succeeded(lab.ort_gpu("lock", inventory)).stdout
    (path,) = tmp_path.glob("*.toml")
    assert path.name == "pylock.default-debian-12-x86_64-sm75.toml"
    packages = Pylock.from_dict(parse_toml(path.read_text())).packages
    assert {str(p.version) for p in packages if p.name == "onnxruntime-gpu"} == {"1.26.0"}
    assert "kept" in succeeded(lab.ort_gpu("lock", inventory)).stdout

    path.write_text(path.read_text().replace("\n", "\r\n\r\n"), "utf-16")
    fresh = lab.start("fresh")
    succeeded(deploy(lab, fresh, index, **wanted))
    assert serves(fresh) == "1.26.0"

    assert "in place of ORT 1.26.0" in succeeded(lab.ort_gpu("lock", inventory, "--upgrade")).stdout
    succeeded(deploy(lab, fresh, index, **wanted))
    assert serves(fresh) == "1.32.0"

    stale = deploy(lab, serving, index, **wanted | {"assume": T4 | {"driver": "550.54.14"}})
    assert (stale.returncode, findings(stale)) == (1, ["lock-stale"])
    assert f"{path.name} does not fit" in stale.output
    assert serves(serving) == "1.26.0"

    other = lab.ort_gpu("lock", lab.inventory(serving, settings(index, version="1.26", **wanted)))
    assert (other.returncode, f"holds the locks of {inventory}" in other.stderr) == (2, True)
    assert "ORT 1.32.0" in path.read_text()

    succeeded(deploy(lab, fresh, index, "rollback", **wanted))
    assert findings(deploy(lab, fresh, index, **wanted), "warning") == ["rolled-back"]
    succeeded(lab.ort_gpu("lock", inventory, "--upgrade", "--data", "ort_cudnn=<9.20"))
    succeeded(deploy(lab, fresh, index, **wanted))
    assert manifest(fresh)["cudnn"]["version"].startswith("9.10")


def test_locking_some_hosts_leaves_the_locks_of_the_others(lab, index, tmp_path):
    old, new = lab.start("old"), lab.start("new")
    inventory = lab.inventory(
        {old: {"ort_version": "1.26"}, new: {}}, settings(index, locks=str(tmp_path))
    )
    succeeded(lab.ort_gpu("lock", inventory, "--limit", "old"))
    (first,) = tmp_path.glob("*.toml")
    text = first.read_text()
    succeeded(lab.ort_gpu("lock", inventory, "--limit", "new", "--data", "ort_version=1.32"))
    assert (first.read_text(), len(list(tmp_path.glob("*.toml")))) == (text, 2)


@pytest.mark.parametrize("identity", ["debian-12", pytest.param("rocky-9", marks=pytest.mark.slow)])
def test_a_new_host_gets_the_locked_system_packages_and_not_newer_ones(lab, tmp_path, identity):
    repository = lab.cuda_repository(identity, "12.8", cudnn={})
    host = lab.start().become(identity)
    data = systems.settings(lab, repository) | {"ort_locks": str(tmp_path)}
    succeeded(lab.ort_gpu("lock", lab.inventory(host, data)))
    (path,) = tmp_path.glob("*.toml")
    locked = parse_toml(path.read_text())["tool"]["ort-gpu"]["system-packages"]
    assert "libcublas-12-8" in locked

    repository.upgrade()
    succeeded(lab.pyinfra(host, systems.DEPLOY, data=data))
    assert locked.items() <= systems.packages(host).items()
    systems.assert_unchanged(lab, [host], data)


@pytest.mark.slow
def test_a_toolkit_that_is_there_is_left_alone_whatever_the_lock_says(lab, tmp_path):
    repository = lab.cuda_repository("debian-12", "12.8", cudnn={})
    behind, runfile, partial = fleet = [
        lab.start(name) for name in ("behind", "runfile", "partial")
    ]
    for host in fleet:
        repository.add_to(host, "cuda-libraries-12-8")
    for host in (runfile, partial):  # the same files, and no package
        host.run("""set -e; cp -a /usr/local/cuda-12.8 /srv
            apt-get purge -y --autoremove cuda-libraries-12-8 '*config-common'
            rm -rf /usr/local/cuda-12.8; mv /srv/cuda-12.8 /usr/local""")
    partial.run("rm /usr/local/cuda-12.8/lib64/libcufft*")
    repository.upgrade()
    data = systems.settings(lab, repository) | {"ort_locks": str(tmp_path)}
    before = [systems.state(host) for host in fleet]

    succeeded(lab.ort_gpu("lock", lab.inventory(fleet, data)))
    result = lab.pyinfra(fleet, systems.DEPLOY, data=data)
    assert [systems.codes(result, host) for host in fleet] == [set(), set(), {"package-failed"}]
    assert "would overwrite the toolkit in /usr/local/cuda-12.8" in result.output
    assert serves(behind) == serves(runfile) == "1.26.0"
    succeeded(lab.pyinfra(fleet, systems.REMOVE, data=data))
    assert [systems.state(host) for host in fleet] == before


def test_a_bare_host_with_no_route_out_is_provisioned_from_a_bundle(
    lab, index, python_mirror, tmp_path
):
    sealed = lab.start("sealed", offline=True)
    sealed.remove_python()
    wanted = {"python": "3.11", "locks": str(tmp_path / "locks")}
    succeeded(lab.ort_gpu("lock", lab.inventory(sealed, settings(index, **wanted), user="plain")))
    succeeded(
        lab.ort_gpu("bundle", tmp_path / "made", "--locks", tmp_path / "locks", env=python_mirror)
    )
    shutil.move(tmp_path / "made", tmp_path / "carried")
    requests = len(index.requests)

    offline = {"ORT_GPU_CACHE": str(tmp_path / "cache"), "UV_OFFLINE": "1"}
    options = {"user": "plain", "env": offline}
    data = settings(python="3.11", bundle=str(tmp_path / "carried"))
    broken = lab.pyinfra_process(sealed, "deploys/ort_gpu.py", data=data, **options)
    lines = iter(broken.stderr.readline, "")
    assert any("sending onnxruntime" in line for line in lines)
    sealed.run("until find /home/plain -name .partial -size +32M | grep -q .; do sleep 0.02; done")
    sealed.drop_connections()
    assert findings(finish(broken)) == ["unreachable"]

    resumed = succeeded(lab.pyinfra(sealed, "deploys/ort_gpu.py", data=data, **options))
    sent = [line for line in resumed.output.splitlines() if "sending" in line]
    assert "onnxruntime" in sent[0]
    assert ": 0 of" not in sent[0]
    current = "/home/plain/.local/share/ort-gpu/default/current"
    assert serves(sealed, current, "plain") == "1.32.0"
    assert manifest(sealed, current)["python"]["standalone"]
    assert len(index.requests) == requests

    sealed.run(f"rm {current}/libs/libcudnn.so.9")
    assert (
        "sending"
        not in succeeded(lab.pyinfra(sealed, "deploys/ort_gpu.py", data=data, **options)).output
    )
    other = lab.pyinfra(sealed, "deploys/ort_gpu.py", data=data | {"ort_cuda": 12}, **options)
    assert findings(other) == ["lock-stale"]
