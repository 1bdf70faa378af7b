"""Each way in which another user could get root to run their code."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from pyinfra_ort_gpu.onhost.doctor.trust import unsafe_part

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root is wary")
FILES = {
    "base/bin/python3": "",
    "base/lib/python3.11/os.py": "",
    "copied/lib/python3.11/os.py": "",
    "project/sitecustomize.py": "",
    "env/pyvenv.cfg": "home = {root}/copied/bin\n",
    "env/lib/python3.11/site-packages/project.pth": "{root}/project\n",
    "libs/libcudnn.so.9": "",
}


@pytest.fixture
def root(monkeypatch):
    root = Path(tempfile.mkdtemp())
    monkeypatch.setenv("HOME", str(root))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text.format(root=root))
    for link, target in (("hop/python", "base/bin/python3"), ("env/bin/python", "hop/python")):
        (root / link).parent.mkdir()
        (root / link).symlink_to(root / target)
    yield root
    shutil.rmtree(root)


@pytest.mark.parametrize("part", [*FILES, "hop", "env", "base"])
def test_a_part_that_another_user_owns(root, part):
    arguments = (f"{root}/env/bin/python", [f"{root}/libs/libcudnn.so.9"])
    assert unsafe_part(*arguments) is None
    os.chown(root / part, 1234, -1)
    assert unsafe_part(*arguments) == str(root / part)
