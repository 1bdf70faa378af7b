import hashlib
import json

import pytest
from click.testing import CliRunner
from packaging.version import Version

from pyinfra_ort_gpu.catalog.measure.refresh import refresh, with_release
from pyinfra_ort_gpu.catalog.store import EMPTY, load_catalog, read_catalog
from pyinfra_ort_gpu.cli.catalog import catalog as command
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.model.nvidia import toolkit_extras
from tests.catalog.standins import ort_name, ort_wheel, wheel


def summary(catalog):
    return [(str(build.version), build.sass, len(build.files)) for build in catalog.ort]


def rows(releases):
    return [(str(one.version), one.arch, str(one.glibc), one.size) for one in releases]


def publish_toolkit(server, version, **options):
    pins = [f"nvidia-{x}=={version}.*; extra == '{x}'" for x in (*toolkit_extras(12), "npp")]
    server.publish(f"cuda_toolkit-{version}-py3-none-any.whl", wheel({}, pins), **options)


@pytest.mark.parametrize("html", [False, True])
def test_one_wheel_a_release_is_read_and_only_once(server, cache, html):
    wheels = dict(ort_wheel(python=python) for python in ("cp311", "cp312"))
    for name, content in wheels.items():
        server.publish(name, content, html=html)
    server.publish("onnxruntime_gpu-2.0.0-cp312-cp312-win_amd64.whl", html=html)
    server.publish(*ort_wheel("2.0.1"), yanked=True, html=html)
    server.publish(*ort_wheel("2.1.0.dev1"), html=html)
    first = refresh(EMPTY, server.index)
    (build,) = first.ort
    assert [(file.filename, file.sha256, file.size) for file in build.files] == [
        (name, hashlib.sha256(content).hexdigest(), len(content))
        for name, content in wheels.items()
    ]
    assert refresh(EMPTY, server.index) == first
    assert server.downloaded() == [ort_name(python="cp311")]
    assert not list(cache.rglob("*.whl"))


def test_what_the_catalogue_knows_is_not_downloaded(server, tmp_path, monkeypatch):
    server.publish(*ort_wheel())
    known = refresh(EMPTY, server.index)
    monkeypatch.setenv("ORT_GPU_CACHE", str(tmp_path / "another user"))
    server.publish(*ort_wheel("2.1.0", sass=(90,)))
    assert summary(refresh(known, server.index)) == [("2.0.0", ("75",), 1), ("2.1.0", ("90",), 1)]
    assert server.downloaded() == [ort_name(), ort_name("2.1.0")]


@pytest.mark.parametrize("html", [False, True])
def test_nvidia_s_releases_come_from_listings(server, html):
    for version in ("12.1", "12.2", "12.3rc1"):
        publish_toolkit(server, version, html=html)
    for part in toolkit_extras(12):
        floor = "manylinux_2_27" if part == "cublas" else "manylinux1"
        server.publish(f"nvidia_{part}-12.1.5-py3-none-{floor}_x86_64.whl", b"123", html=html)
        server.publish(f"nvidia_{part}-12.2.5-py3-none-manylinux2014_aarch64.whl", b"1", html=html)
        if part != "cufft":
            server.publish(f"nvidia_{part}-12.2.5-py3-none-{floor}_x86_64.whl", html=html)
    for version in ("9.10.0", "9.9.0", "9.11.0.dev1", "9.12.0"):
        name = f"nvidia_cudnn_cu12-{version}-py3-none-manylinux_2_28_x86_64.whl"
        server.publish(name, b"1234", yanked=version == "9.12.0", html=html)
    catalog = refresh(EMPTY, server.index)
    assert rows(catalog.cuda) == [("12.1", "x86_64", "2.27", 18), ("12.2", "aarch64", "2.17", 6)]
    assert rows(catalog.cudnn) == [("9.9.0", "x86_64", "2.28", 4), ("9.10.0", "x86_64", "2.28", 4)]
    assert {name.split("-")[0] for name in server.downloaded()} == {"cuda_toolkit"}


def test_a_pinned_release_is_measured_and_remembered(default_server):
    for version in ("2.0.0", "2.1.0"):
        default_server.publish(*ort_wheel(version))
    before = load_catalog()
    assert with_release(before, Version("7"), None) is before
    after = with_release(before, Version("2.0"), None)
    assert [str(build.version) for build in set(after.ort) - set(before.ort)] == ["2.0.0"]
    assert load_catalog() == after
    assert default_server.downloaded() == [ort_name()]


@pytest.mark.parametrize("case", ["named index", "yanked", "pre-release"])
def test_some_pinned_releases_are_offered_to_nobody_else(default_server, case):
    version = "2.0.0rc1" if case == "pre-release" else "2.0.0"
    index = default_server.index if case == "named index" else None
    default_server.publish(*ort_wheel(version), yanked=case == "yanked")
    before = load_catalog()
    for _ in range(2):
        assert str(with_release(before, Version(version), index).ort[-1].version) == version
    assert load_catalog() == before
    assert len(default_server.downloaded()) == 1


def test_a_mirror_without_hashes_is_narrowed_by_name(server):
    known = load_catalog()
    file = known.ort[-1].files[1]
    server.publish(file.filename, html=True, hashed=False)
    server.publish(*ort_wheel(), html=True, hashed=False)
    offered = refresh(known, server.index)
    assert [build.files[0].filename for build in offered.ort] == [file.filename, ort_name()]
    assert offered.ort[0].files == (file,)
    assert (offered.cuda, offered.cudnn, server.downloaded()) == ((), (), [ort_name()])


def test_a_folder_may_mix_builds_of_a_known_release(tmp_path):
    for python, sass in (("cp310", (87,)), ("cp311", (72,)), ("cp312", (87,))):
        name, content = ort_wheel("1.23.2", python, sass)
        (tmp_path / name).write_bytes(content)
    offered = refresh(load_catalog(), str(tmp_path))
    assert summary(offered) == [("1.23.2", ("87",), 2), ("1.23.2", ("72",), 1)]


def test_a_wheel_that_differs_from_its_listing_is_refused(server):
    server.publish(*ort_wheel())
    server.add(f"/files/{ort_name()}", ort_wheel(sass=(90,))[1])
    with pytest.raises(FindingError, match="SHA-256"):
        refresh(EMPTY, server.index)


def test_the_commands(server):
    server.publish(*ort_wheel())
    server.publish(*ort_wheel("1.23.2"))
    packaged = load_catalog()
    result = CliRunner().invoke(command, ["refresh", "--index-url", server.index])
    assert "(1 new or changed)" in result.stdout
    assert load_catalog().ort[:-1] == packaged.ort  # the mirror's own 1.23.2 replaces nothing
    listed = json.loads(CliRunner().invoke(command, ["list", "--json"]).stdout)
    assert listed["ort"][-1]["version"] == "2.0.0"
    assert len(listed["cudnn"]) == len(packaged.cudnn)
    last_row = CliRunner().invoke(command, ["list"]).stdout.splitlines()[-1].split()
    assert (last_row[0], *last_row[2:5]) == ("2.0.0", "3.12", "12.0", "9")


def test_a_wrong_index_loses_no_data(default_server, tmp_path):
    default_server.publish(*ort_wheel())
    arguments = ["refresh", "--output", str(tmp_path / "data")]
    assert CliRunner().invoke(command, arguments).exit_code == 0
    default_server.pages.clear()
    assert "lists no Linux wheel" in str(CliRunner().invoke(command, arguments).exception)
    assert summary(read_catalog(tmp_path / "data")) == [("2.0.0", ("75",), 1)]
