"""The real script, on folders that the tests lay out."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from pyinfra_ort_gpu.model import nvidia
from pyinfra_ort_gpu.settings import parse_settings
from pyinfra_ort_gpu.survey import read_survey, survey_script

MANIFEST = json.loads((Path(__file__).parents[1] / "formats/manifest-1.json").read_text())


def output(**settings):
    script = survey_script(parse_settings({f"ort_{key}": str(v) for key, v in settings.items()}))
    return subprocess.run(["sh"], input=script, text=True, capture_output=True).stdout


def surveyed(**settings):
    return read_survey("here", output(**settings).splitlines())


@pytest.mark.parametrize("major", nvidia.MAJORS)
def test_every_library_of_the_table_is_found(tmp_path, major):
    toolkit = {library.soname(major) for library in nvidia.LIBRARIES}
    cudnn = {*nvidia.cudnn_libraries(9)}
    tensorrt = {"libnvinfer.so.10", "libnvinfer_plugin.so.10", "libnvonnxparser.so.10"}
    folder = tmp_path / "lib64"
    folder.mkdir()
    for name in {*toolkit, *cudnn, *tensorrt, "libcurl.so.4"}:
        (folder / name).write_text("content")
    (folder / "libcublas.so.99").touch()  # an empty file is no library

    host = surveyed(cuda_home=tmp_path, prefix=tmp_path / "prefix")
    assert [each.libraries for each in host.toolkits if str(folder) in each.folders] == [toolkit]
    assert [each.libraries for each in host.cudnns if each.folder == str(folder)] == [cudnn]
    assert [each.libraries for each in host.tensorrts if each.folder == str(folder)] == [tensorrt]


@pytest.fixture
def stack(tmp_path):
    """Generation 3 is current, and `previous` leads to generation 1."""
    folder = tmp_path / "a prefix/web"
    for number in (1, 2, 3):
        generation = folder / f"generations/{number}"
        generation.mkdir(parents=True)
        manifest = MANIFEST | {"generation": number, "application": f"release {number}"}
        (generation / "manifest.json").write_text(json.dumps(manifest))
        (generation / "systemd.env").write_text(f'A="b"\nORT_GPU_GENERATION="{generation}"\n')
    (folder / "current").symlink_to("generations/3")
    (folder / "previous").symlink_to("generations/1")
    return folder


@pytest.mark.parametrize(
    ("switched", "previous"),
    [
        (json.dumps([3, 2, True, None], indent=1), 2),
        (json.dumps([3, 2, True, None]), 2),
        ("2\n", 2),  # as the first release wrote it
        (json.dumps([4, 3, True, None]), 1),  # `current` never moved
        (json.dumps([3, 7, True, None]), None),
        ("[3,", 1),
    ],
)
def test_an_interrupted_switch_names_the_previous_generation(stack, switched, previous):
    (stack / "switched").write_text(switched)
    (found,) = surveyed(prefix=stack.parent).prefix.stacks
    assert (found.current, found.previous, found.unfinished) == (3, previous, True)
    application = found.previous_spec and found.previous_spec.application
    assert application == (previous and f"release {previous}")


def test_older_generations_add_nothing_to_the_output(stack):
    before = len(output(prefix=stack.parent))
    for number in range(4, 20):
        shutil.copytree(stack / "generations/2", stack / f"generations/{number}")
    assert len(output(prefix=stack.parent)) < before + 100


def test_a_copied_stack_is_damaged_but_one_behind_a_link_is_not(stack, tmp_path):
    (tmp_path / "link").symlink_to(stack.parent)
    shutil.copytree(stack.parent, tmp_path / "copy", symlinks=True)
    assert "." not in surveyed(prefix=tmp_path / "link").prefix.stacks[0].damaged
    assert "." in surveyed(prefix=tmp_path / "copy").prefix.stacks[0].damaged
