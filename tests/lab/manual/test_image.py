"""The manual's Dockerfile, built by Buildah with the real packages and wheels."""

import json
import shutil

import pytest

from lab.cache import tool
from lab.containers import Buildah
from tests.lab.stacks import CURRENT, INFER
from tests.manual import ROOT, example

pytestmark = [pytest.mark.slow, pytest.mark.network]


@pytest.fixture
def buildah(tmp_path):
    if not shutil.which("buildah"):
        pytest.skip("this machine has no buildah")
    buildah = Buildah(tmp_path / "store")
    yield buildah
    buildah("rm", "--all")
    buildah("rmi", "--all")


def test_the_image_builds_and_any_user_runs_a_model_in_it(buildah, tmp_path):
    context = tmp_path / "context"
    for name in tool("git", "ls-files", "-z", cwd=ROOT).split("\0")[:-1]:
        (context / "pyinfra-ort-gpu" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, context / "pyinfra-ort-gpu" / name)
    (context / "Dockerfile").write_text(example("dockerfile"))
    # Debian 12 takes the place of the Dockerfile's Ubuntu.
    buildah.make_base("localhost/base")
    buildah("build", "--pull-never", "--from=localhost/base", "--tag=localhost/app", context)

    container = buildah("from", "--pull-never", "localhost/app").strip()
    entrypoint = json.loads(buildah("inspect", container))["OCIv1"]["config"]["Entrypoint"]

    def python(code):
        return buildah("run", "--user=4242", container, "--", *entrypoint, "-c", code)

    record = json.loads(python(f"print(open('{CURRENT}/manifest.json').read())"))
    assert python(INFER).strip() == record["ort"]["version"]
    python(f"import ctypes; list(map(ctypes.CDLL, {record['needs']!r}))")
