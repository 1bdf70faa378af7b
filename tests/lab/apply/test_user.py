"""`ort_user`: the checks run as the application's account, and no switch locks its users out."""

import onnx
import pytest

from tests.lab.stacks import CURRENT, deploy, findings, succeeded

SAME = {"version": "1.26.0"}


def save_model(path):
    """Write a model whose weights are in a file of their own."""
    tensor = onnx.helper.make_tensor_value_info
    weights = onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, [4], bytes(16), raw=True)
    node = onnx.helper.make_node("Add", ["x", "w"], ["y"])
    ends = [[tensor(name, onnx.TensorProto.FLOAT, [4])] for name in "xy"]
    graph = onnx.helper.make_graph([node], "add", *ends, [weights])
    model = onnx.helper.make_model(
        graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]
    )
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)


def test_every_check_runs_as_the_account_with_its_groups_and_caches(lab, serving, index, tmp_path):
    serving.run("useradd -r -d /nonexistent -G video web; install -m 640 -g video /dev/null /srv/a")
    save_model(tmp_path / "model.onnx")
    for path in tmp_path.iterdir():
        path.chmod(0o600)
    check = (
        'cat /srv/a && mkdir -p "$NUMBA_CACHE_DIR" "$XDG_CACHE_HOME" && test -z "$SUDO_USER"'
        ' && test "$(id -un) $HOME" = "web /nonexistent" && test ! -w "$ORT_GPU_GENERATION"'
    )
    wanted = {"user": "web", "check": check, "model": str(tmp_path / "model.onnx"), **SAME}
    sudo = {"user": "deploy", "sudo": True}
    assert "model.onnx: " in succeeded(deploy(lab, serving, index, options=sudo, **wanted)).output
    serving.run(f"{CURRENT}/bin/ort-verify")
    weights = serving.run("ls /opt/ort-gpu/.ort-gpu/files/*/weights").stdout.strip()
    serving.run(f"runuser -u web -- test -r {weights} -a ! -w {weights}")
    serving.run(f"test ! -r {weights}", user="plain")

    serving.run("gpasswd -d web video")
    assert "check-failed" in serving.run(f"! {CURRENT}/bin/ort-verify").stdout
    assert findings(deploy(lab, serving, index, "verify", **wanted)) == ["check-failed"]


def test_a_model_that_only_root_can_read_fails(lab, serving, index):
    serving.run(f"install -m 600 {CURRENT}/lib/*/*/onnxruntime/datasets/mul_1.onnx /srv/")
    model = {"host_path": "/srv/mul_1.onnx"}
    result = deploy(lab, serving, index, user="plain", model=model, **SAME)
    assert findings(result) == ["permission-denied"]
    assert "The account plain cannot read /srv/mul_1.onnx" in result.output


@pytest.mark.parametrize(
    ("closing", "who"),
    [
        ("true", "Every user"),
        pytest.param("chgrp plain /opt; chmod 750 /opt", "plain", marks=pytest.mark.slow),
    ],
)
def test_a_switch_that_locks_users_out_is_refused(lab, serving, index, closing, who):
    serving.run(f"chmod 700 /root; cp /usr/bin/python3.11 /root/; {closing}")
    result = deploy(lab, serving, index, python="/root/python3.11", **SAME)
    assert findings(result) == ["permission-denied"]
    assert f"{who} can run the stack now" in result.output
    assert serving.run(f"readlink {CURRENT}").stdout == "generations/1\n"


@pytest.mark.slow
def test_a_private_file_is_read_only_by_the_named_account(lab, serving, index, tmp_path):
    (tmp_path / "key").write_text("secret")
    (tmp_path / "key").chmod(0o600)
    wanted = {"files": {"key": str(tmp_path / "key")}, **SAME}
    for reader, other in (("plain", "deploy"), ("deploy", "plain")):
        succeeded(deploy(lab, serving, index, user=reader, **wanted))
        assert serving.run(f"cat {CURRENT}/files/key", user=reader).stdout == "secret"
        serving.run(f"test ! -r {CURRENT}/files/key", user=other)
    assert "unchanged" in succeeded(deploy(lab, serving, index, user="deploy", **wanted)).output
