import subprocess
import sys
from dataclasses import replace

import pytest
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from pyinfra_ort_gpu.catalog import store
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.model.wheels import WheelFile


def test_the_data_is_exactly_what_saving_writes(tmp_path):
    store.save_catalog(store.load_catalog(), tmp_path)
    for name in ("ort.json", "nvidia.json"):
        text = (store.PACKAGE_DATA / name).read_text()
        assert (tmp_path / name).read_text() == text
        assert "://" not in text


def test_every_build_has_a_whole_set_of_libraries_to_go_with_it():
    catalog = store.load_catalog()
    assert len({(build.version, build.arch) for build in catalog.ort}) == len(catalog.ort) >= 41
    for build in catalog.ort:
        assert {parse_wheel_filename(file.filename)[1] for file in build.files} == {build.version}
        stems = {name.split(".")[0] for name in build.libraries}
        assert stems >= {"libcudart", "libcublas", "libcudnn", "libcufft", "libcurand"}
        wanted = (build.cuda.major, build.arch)
        assert any((r.cuda_major, r.arch) == wanted for r in catalog.cuda)
        cudnns = {r.version.major for r in catalog.cudnn if (r.cuda_major, r.arch) == wanted}
        assert build.cudnn_major in cudnns


def test_loading_needs_no_heavy_module():
    program = (
        "import sys; from pyinfra_ort_gpu.catalog.store import load_catalog; load_catalog();"
        "print(sorted({'requests', 'elftools', 'pyinfra'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize("damage", ["{", "[1]", '[{"version": "x"}]', "null"])
def test_a_damaged_cache_is_passed_over_and_then_replaced(damage):
    store.user_data().mkdir(parents=True)
    (store.user_data() / "ort.json").write_text(damage)
    packaged = store.read_catalog(store.PACKAGE_DATA)
    assert store.load_catalog() == packaged
    new = replace(packaged.ort[0], version=Version("9"), files=(WheelFile("a.whl", "0" * 64, 1),))
    store.remember(replace(store.EMPTY, ort=(new,)))
    assert store.load_catalog().ort == (*packaged.ort, new)


def test_the_package_s_own_rows_are_not_copied_to_the_cache():
    store.remember(store.load_catalog())
    assert store.read_catalog(store.user_data()) == store.EMPTY


def test_a_cache_that_cannot_be_written_is_explained(cache):
    cache.write_text("a file, not a folder")
    with pytest.raises(FindingError, match="Cannot write"):
        store.remember(store.load_catalog())
