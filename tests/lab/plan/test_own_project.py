"""A project is deployed from its folder, with its console script."""

from tests.lab.stacks import CURRENT, deploy, manifest, succeeded

PROJECT = """
[project]
name = "greeter"
version = "1"
description = ""
dependencies = ["onnxruntime"]
scripts.greet = "greeter:main"
[build-system]
requires = ["flit_core"]
build-backend = "flit_core.buildapi"
"""


def test_an_edit_reaches_the_host_without_a_request_to_the_index(lab, serving, tmp_path):
    index = lab.serve()
    wheels = [*lab.wheels.wheelhouse("1.26.0").glob("*.whl"), *lab.wheels.download("flit_core")]
    lab.wheels.link(index.folder, wheels)
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    wanted = {"index_url": index.index_url, "requirements": str(tmp_path)}
    for word in ("first", "second"):
        index.requests.clear()
        (tmp_path / "greeter.py").write_text(f"def main(): print({word!r})\n")
        succeeded(deploy(lab, serving, **wanted))
        assert serving.run(f"{CURRENT}/bin/greet").stdout == f"{word}\n"
    assert list(manifest(serving)["own_code"]) == ["greeter"]
    assert "No changes" in succeeded(deploy(lab, serving, **wanted)).output
    assert not index.requests
