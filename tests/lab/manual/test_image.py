"""The example's Dockerfile, built by Buildah with the real packages, wheels and model."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from lab.cache import LabError, tool
from lab.containers import Buildah
from tests.lab.stacks import CURRENT
from tests.manual import ROOT, example

pytestmark = [pytest.mark.slow, pytest.mark.network]

MODEL = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", "tokenizer.json")


@pytest.fixture
def buildah(tmp_path):
    if not shutil.which("buildah"):
        pytest.skip("this machine has no buildah")
    buildah = Buildah(tmp_path / "store")
    yield buildah
    buildah("rm", "--all")
    buildah("rmi", "--all", "--force")


@pytest.fixture
def examples(tmp_path):
    """A copy of the examples, with the model and the lock that the guide makes."""
    folder = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    download = ["tool", "run", "--from=huggingface-hub", "hf", "download", *MODEL]
    tool(find_uv_bin(), *download, "--local-dir", folder / "embedder/model")
    (host,) = json.loads(example("image-host"))
    (folder / "hosts.json").write_text(json.dumps(host | {"os": "debian", "os_version": "12"}))
    program, *arguments = shlex.split(example("image-lock"))
    subprocess.run([Path(sys.executable).with_name(program), *arguments], cwd=folder, check=True)
    return folder


def test_the_image_follows_the_lock_and_keeps_its_large_layer(buildah, examples, tmp_path):
    source = tmp_path / "source"  # a copy, which stays the same between the two builds
    shutil.copytree(ROOT / "src", source / "src")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)

    def build():
        """Return the image's description. Debian 12 takes the place of the Dockerfile's Ubuntu."""
        options = ["--pull-never", "--layers", "--from=localhost/base", "--tag=localhost/app"]
        buildah("build", *options, f"--build-context=ort-gpu={source}", examples)
        return json.loads(buildah("inspect", "--type=image", "localhost/app"))

    buildah.make_base("localhost/base")
    first = build()["OCIv1"]["rootfs"]["diff_ids"]
    with open(examples / "embedder/src/embedder/__init__.py", "a") as code:
        code.write("EDITED = 42\n")
    image = build()
    layers = image["OCIv1"]["rootfs"]["diff_ids"]
    assert (layers[:-2], layers[-1] != first[-1]) == (first[:-2], True)
    sizes = [layer["size"] for layer in json.loads(image["Manifest"])["layers"]]
    print("The layers' sizes:", sizes)
    assert sizes[-1] < 50 << 20 < 1 << 30 < sizes[-3]

    container = buildah("from", "--pull-never", "localhost/app").strip()

    def run(*command):
        return buildah("run", container, "--", *command).strip()

    assert run("id", "-u") == "10001"
    assert run("python", "-c", "import embedder; print(embedder.EDITED)") == "42"
    assert "Similarity" in run("embedder-selftest")
    assert "default  staged" in run("ort-verify")
    assert run("sh", "-c", "test ! -e /tool && ls -A /opt/ort-gpu/.ort-gpu") == ""
    (lock,) = (examples / "fleet/locks").glob("pylock.*.toml")
    manifest = json.loads(run("cat", f"{CURRENT}/manifest.json"))
    unlocked = [p["name"] for p in manifest["packages"] if p["sha256"] not in lock.read_text()]
    assert unlocked == ["embedder"]
    with pytest.raises(LabError, match=r"no-gpu.*\n.*--gpus all"):
        run(*image["OCIv1"]["config"]["Entrypoint"], "true")
