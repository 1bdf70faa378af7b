"""`ort-gpu status` over SSH, on a stack that was really deployed."""

LISTING = "find /opt /root /etc /tmp /usr/local /var/lib -xdev -printf '%p %s %T@\\n' | sort"


def codes(row):
    return [finding["code"] for finding in row["findings"]]


def test_status_follows_a_stack_and_changes_nothing(lab, host):
    index = lab.serve(lab.wheels.wheelhouse("1.26.0"))
    data = {"ort_index_url": index.index_url, "ort_require_gpu": False}
    inventory = lab.inventory(host, data | {"ort_cuda_source": "wheels"})
    deploy = lab.pyinfra(inventory, "deploys/ort_gpu.py")
    assert deploy.returncode == 0, deploy

    before = host.run(LISTING).stdout, host.commands() + 1, len(index.requests)
    result = lab.ort_gpu("status", inventory, "--json")
    assert (host.run(LISTING).stdout, host.commands(), len(index.requests)) == before
    assert result.returncode == 0, result
    (row,) = result.json()["hosts"]
    assert (row["status"], row["os"], codes(row)) == ("ok", "debian", [])
    (stack,) = row["stacks"]
    assert (stack["ort"], stack["status"], stack["pending"]) == ("1.26.0", "staged", None)
    assert stack["verdict"]["at"] in host.read("/opt/ort-gpu/default/current/verdict.json")

    host.run("rm -r /opt/ort-gpu/default/current/lib/python3*/site-packages/numpy-*.dist-info")
    result = lab.ort_gpu("status", inventory, "--data", 'ort_stacks={"web": {}}')
    assert result.returncode == 1, result
    for part in ("web: absent", "stale (was staged", "drifted, not in the settings", "numpy"):
        assert part in result.stdout


def test_every_host_is_a_row_and_standard_output_is_only_json(lab, tmp_path):
    gpu, down = lab.start("gpu"), lab.start("down")
    gpu.fake_gpu("T4", "T4", driver="535.183.01", failure="mismatch")
    down.kill()
    inventory = tmp_path / "inventory.py"
    inventory.write_text(
        "print('reading the inventory')\n"
        f"serving = [('gpu', {gpu.data()!r}), ('down', {down.data()!r})]\n"
        f"mistyped = [('typo', {gpu.data()!r})]\n"
        f"spare = [('spare', {gpu.data()!r})]\n"
    )
    (tmp_path / "group_data").mkdir()
    (tmp_path / "group_data" / "mistyped.py").write_text("ort_verison = '1.26'\n")

    page = tmp_path / "fleet.html"
    limits = ("--limit", "serving", "--limit", "typo")
    result = lab.ort_gpu("status", inventory, *limits, "--json", "--html", page)
    assert result.returncode == 1, result
    rows = {row["name"]: row for row in result.json()["hosts"]}
    assert {name: (row["status"], codes(row)[0]) for name, row in rows.items()} == {
        "gpu": ("error", "driver-mismatch"),
        "down": ("unreachable", "unreachable"),
        "typo": ("error", "bad-setting"),
    }
    assert [each["capability"] for each in rows["typo"]["gpus"]] == ["7.5", "7.5"]
    assert all(f'data-name="{name}"' in page.read_text("utf-8") for name in rows)

    result = lab.ort_gpu("status", inventory, "--limit", "down", "--html", "/dev/full")
    assert result.returncode == 2, result
    assert "No space left" in result.stderr
    assert "1 host: 1 unreachable" in result.stdout
