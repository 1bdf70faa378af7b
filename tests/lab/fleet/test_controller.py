"""Real runs whose trouble lies on the controller: its disk, its locks and its secrets."""

import resource

from tests.lab.stacks import deploy, findings, settings, succeeded

DEPLOY = "pyinfra_ort_gpu.deploys.ort_gpu"


def test_a_deploy_follows_its_own_inventorys_locks_and_a_failed_write_loses_none(
    lab, serving, index, tmp_path
):
    ours, theirs = tmp_path / "ours.py", tmp_path / "theirs.py"
    for inventory in (ours, theirs):
        inventory.write_text(lab.inventory(serving, settings(index)).read_text())
    succeeded(lab.ort_gpu("lock", ours, cwd=tmp_path))
    (path,) = (tmp_path / "locks").iterdir()
    for inventory, followed in ((ours, True), (theirs, False)):
        result = succeeded(lab.pyinfra(inventory, "--dry", "--chdir", tmp_path, DEPLOY))
        assert findings(result, "warning") == ([] if followed else ["lock-stale"])
    assert f"holds the locks of {ours}" in result.output

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    path.write_text(text := path.read_text().replace("created-by", "extra = 1\ncreated-by"))
    assert findings(lab.ort_gpu("lock", ours, cwd=tmp_path, preexec_fn=no_room)) == ["disk-full"]
    assert {file: file.read_text() for file in path.parent.iterdir()} == {path: text}

    unwritable = lab.ort_gpu("lock", ours, "--data", "ort_locks=/proc/locks-of-ours")
    assert (findings(unwritable), unwritable.returncode) == (["controller-fault"], 1)


def test_a_deploy_whose_cache_cannot_be_written_says_so(lab, serving, index):
    result = deploy(
        lab, serving, index, version="1.32", options={"env": {"ORT_GPU_CACHE": "/proc/a"}}
    )
    assert (findings(result), "/proc/a" in result.output) == (["download-failed"], True)


def test_no_output_holds_an_odd_password(lab, serving):
    server = lab.serve(auth=("me", "other"))
    url = server.index_url.replace("://", '://me:open<"sesame@')
    inventory = lab.inventory(serving, settings(index_url=url, version="1.32"))
    for result in (
        lab.pyinfra(inventory, "-vvv", "deploys/ort_gpu.py"),
        lab.ort_gpu("plan", inventory, "--json"),
    ):
        assert ("download-failed" in result.output, "sesame" in result.output) == (True, False)
