"""`ort_files` over real SSH, with a real ONNX Runtime and another account."""

import os

import pytest

from tests.lab.apply.test_user import SAME, save_model
from tests.lab.stacks import CURRENT, deploy, succeeded

READ = "import sys; print(open(sys.prefix + '/files/model/name').read())"


@pytest.mark.slow
def test_a_private_model_is_shipped_checked_and_taken_back(lab, serving, index, tmp_path):
    serving.run("useradd -r web")
    folder = tmp_path / "model"
    folder.mkdir()
    save_model(folder / "model.onnx")
    (folder / "weights").chmod(0o600)
    (folder / "large").write_bytes(os.urandom(3 << 20))
    wanted = {"files": {"model": str(folder)}, "model": "files/model/model.onnx", "user": "web"}

    def release(name):
        (folder / "name").write_text(name)
        run = wanted | SAME | {"check": f'python -c "{READ}" | grep -x {name}'}
        return run, succeeded(deploy(lab, serving, index, **run)).output

    assert "sending 4 of ort_files, 3 MB" in release("one")[1]
    run, output = release("two")
    assert "sending 1 of ort_files, 0 MB" in output
    assert "model.onnx: " in output
    assert serving.run(f"stat -c %h {CURRENT}/files/model/large").stdout == "3\n"
    serving.run(f"test ! -r {CURRENT}/files/model/weights", user="plain")

    assert "model.onnx: " in succeeded(deploy(lab, serving, index, "rollback", **run)).output
    assert serving.run(f'{CURRENT}/bin/python -c "{READ}"', user="plain").stdout == "one\n"
    serving.run(f"{CURRENT}/bin/ort-verify", user="plain")
    serving.run(f"echo >>{CURRENT}/files/model/large")
    assert "files/model/large differs" in serving.run(f"! {CURRENT}/bin/ort-verify").stdout
