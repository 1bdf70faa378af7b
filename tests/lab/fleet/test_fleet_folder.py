"""The manual's fleet means the same from any folder."""

import json

import pytest

from tests.lab.stacks import CURRENT, RELEASES, findings, manifest, settings, succeeded


@pytest.mark.slow
def test_a_run_from_the_parent_folder_sees_the_whole_fleet(lab, serving, tmp_path):
    fleet = tmp_path / "fleet"
    succeeded(lab.ort_gpu("init", fleet))
    wheel = lab.wheels.build(fleet, "mine", "1.0", {"mine.py": ""})
    # The inventory's login is another user's, and only config.py asks for sudo.
    login = serving.data("plain")
    (fleet / "inventories/fleet.py").write_text(f"all = (['host'], {login!r})\n")
    with (fleet / "config.py").open("a") as config:
        config.write("from pyinfra import config\nconfig.SUDO = True\n")
    data = settings(
        index_url=str(lab.wheels.wheelhouse(*RELEASES)),
        requirements=[f"./{wheel.name}"],
        check="python -c 'import mine'",
        report="report.json",
    )
    lines = (f"{key} = {value!r}\n" for key, value in (data | {"ssh_user": "deploy"}).items())
    (fleet / "group_data/fleet.py").write_text("".join(lines))
    inventory, main_job = fleet.relative_to(tmp_path) / "inventories/fleet.py", "deploys/ort_gpu.py"

    succeeded(lab.ort_gpu("lock", inventory, cwd=tmp_path))
    assert list((fleet / "locks").glob("pylock.*.toml"))
    succeeded(lab.pyinfra(fleet / "inventories/fleet.py", main_job, cwd=fleet))
    for deploy in (f"fleet/{main_job}", "pyinfra_ort_gpu.deploys.ort_gpu"):
        (fleet / "report.json").unlink()
        succeeded(lab.pyinfra(inventory, deploy, cwd=tmp_path))
        (stack,) = json.loads((fleet / "report.json").read_text())["hosts"][0]["stacks"]
        assert (stack["path"], stack["changed"]) == (CURRENT, False)
    assert manifest(serving)["generation"] == 2

    (fleet / "locks").rename(tmp_path / "locks")
    assert findings(lab.ort_gpu("plan", inventory, cwd=tmp_path)) == ["bad-setting"]
