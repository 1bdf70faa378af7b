"""What a plan changes outside the prefix, and what the repository's index decides."""

import bz2
import gzip
import json
import lzma
from dataclasses import replace
from functools import partial

import pytest
from packaging.version import Version

from lab import FileServer
from pyinfra_ort_gpu.catalog.platforms import driver_packages
from pyinfra_ort_gpu.catalog.tables import table
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.model.host import Loader, Toolkit
from pyinfra_ort_gpu.model.nvidia import cuda_libraries
from pyinfra_ort_gpu.model.stack import InstalledStack
from pyinfra_ort_gpu.onhost.system import record
from pyinfra_ort_gpu.onhost.system.managers import apt_sources, dnf, registry
from pyinfra_ort_gpu.onhost.system.names import is_driver
from pyinfra_ort_gpu.plan.choose.model import Plan, StackPlan
from pyinfra_ort_gpu.plan.host import plan_host
from pyinfra_ort_gpu.settings import parse_settings
from pyinfra_ort_gpu.support import downloads
from pyinfra_ort_gpu.survey.system import parse_os_release
from pyinfra_ort_gpu.system import managers
from pyinfra_ort_gpu.system.plan import plan_restore
from pyinfra_ort_gpu.system.repository import carried_minors, system_versions, zstd
from tests.plan.hosts import described, errors, planned

FOLDER = "/usr/local/cuda-12.8/targets/x86_64-linux/lib"
TOOLKIT = Toolkit(Version("12.8"), (FOLDER,), frozenset({*cuda_libraries(12), "libnvrtc.so.12"}))
REGISTERED = Loader(
    files=(("/etc/ld.so.conf.d/gds-12-8.conf", (FOLDER,)),),
    cached=(("libcudart.so.12", f"{FOLDER}/libcudart.so.12"),),
)
RUNTIME = ("cuda-cudart", "cuda-nvrtc", "libcublas", "libcufft", "libcurand", "libnvjitlink")


def plan(host, **settings):
    data = {f"ort_{key}": value for key, value in settings.items()}
    return plan_host(host, parse_settings(data), thorough=False)


def names(host, **settings):
    return {each.name for need in plan(host, **settings).system.needs for each in need.packages}


def with_toolkit(**noted):
    text = json.dumps({"format": 1, "prefixes": ["/opt/ort-gpu"], **noted}) if noted else ""
    return replace(described(), toolkits=(TOOLKIT,), loader=REGISTERED, system_record=text)


def test_a_toolkit_that_cannot_be_given_is_refused():
    wanted = {"version": "1.26", "cuda_toolkit": True, "cuda_source": "wheels"}
    assert errors(plan(described(), **wanted)) == {"cuda-unavailable"}
    assert plan(replace(described(), toolkits=(replace(TOOLKIT, nvcc=True),)), **wanted).ok


def test_only_what_is_missing_is_installed():
    assert names(described(), version="1.26") == {f"{name}-12-8" for name in RUNTIME}
    assert names(described(), version="1.26", cuda_source="wheels") == set()
    assert plan(with_toolkit(), version="1.26").system.steps == ()
    assert names(with_toolkit(), version="1.26", cuda_toolkit=True) == {"cuda-toolkit-12-8"}
    assert "python3.12" in names(described(os="rhel", os_version="9.4"))
    assert "python3" in names(described(pythons=[]))


@pytest.mark.parametrize(
    ("l4t", "ubuntu", "gpu", "expected"),
    [
        ("32.7.1", "18.04", "5.3", {"cuda-libraries-10-2", "libcudnn8"}),
        ("35.4.1", "20.04", "7.2", {"libcublas-11-4", "cuda-nvrtc-11-4", "libcudnn8"}),
        ("36.4.3", "22.04", "8.7", {"libcublas-12-6", "libcudnn9-cuda-12"}),
        ("38.2.0", "24.04", "11.0", {"libcublas-13-0", "libcudnn9-cuda-13"}),
        ("39.2.0", "24.04", "8.7", {"libcublas-13-2", "libcudnn9-cuda-13"}),
    ],
)
def test_each_jetpack_has_its_own_components(l4t, ubuntu, gpu, expected):
    host = described(arch="aarch64", os_version=ubuntu, l4t=l4t, gpus=[gpu], driver=None)
    assert expected <= names(host)
    assert "permission-denied" in errors(plan(replace(host, root=False)))


@pytest.mark.parametrize(("gpu", "newest_unfit"), [("9.0", None), ("10.0", "1.31"), ("12.1", None)])
def test_arm_servers_get_a_wheel_with_their_kernels(gpu, newest_unfit):
    host = described(arch="aarch64", gpus=[gpu])
    (stack,) = plan(host).stacks
    assert (stack.spec.wheel.build.arch, stack.kernels) == ("aarch64", "native")
    assert stack.spec.cuda.folders[0].endswith("/targets/sbsa-linux/lib")
    if newest_unfit:
        assert "no-kernel-image" in errors(plan(host, version=newest_unfit))


def test_the_loader_is_touched_only_when_it_differs_from_the_mode():
    def system(host, mode="isolated"):
        return plan(host, version="1.26", ld_so=mode).system

    assert system(with_toolkit(), "strict").strict is True
    assert system(replace(with_toolkit(strict=True), loader=Loader()), "strict").steps == ()
    assert system(with_toolkit(strict=True)).strict is False
    assert system(with_toolkit(), "default").registered == "/opt/ort-gpu/default/current/libs"
    assert system(with_toolkit(registered="/opt/ort-gpu/a/current/libs")).registered == ""
    assert system(with_toolkit(registered="/srv/other/a/current/libs")).registered is None
    ours = with_toolkit(toolkits=["/usr/local/cuda-12.8"])
    assert any("out of the loader's cache" in step for step in system(ours).steps)

    user = replace(with_toolkit(strict=True), root=False)
    assert system(user).steps == ()
    assert errors(plan(user, ld_so="default", version="1.26")) == {"permission-denied"}


def test_the_system_is_restored_only_with_the_last_stack():
    host = with_toolkit(packages=["libcublas-12-8"], registered="/opt/ort-gpu/a/current/libs")
    stacks = tuple(InstalledStack(name, f"/opt/ort-gpu/{name}") for name in "ab")
    host = replace(host, prefix=replace(host.prefix, stacks=stacks))

    def system(going):
        settings = parse_settings({"ort_stacks": dict.fromkeys(going)})
        removals = tuple(StackPlan(each, "remove") for each in settings.stacks)
        found = plan_restore(Plan(host, settings, removals)).system
        return found.registered, found.restore

    assert [system(going) for going in ("a", "b", "ab")] == [("", False), (None, False), ("", True)]


@pytest.mark.parametrize(
    ("text", "code"),
    [('{"format": 2}', "newer-format"), ("{", "broken-install"), ("[]", "broken-install")],
)
def test_a_record_that_cannot_be_used_stops_changes_and_nothing_else(text, code):
    assert record.FORMAT == 1
    assert errors(plan(replace(described(), system_record=text))) == {code}
    assert plan(replace(with_toolkit(), system_record=text), version="1.26").ok


@pytest.fixture
def mirror(tmp_path):
    rows = [(f"{name}-12-9", version) for name in RUNTIME for version in ("12.9.10-1", "12.9.9-1")]
    rows.append(("cuda-cudart-12-8", "12.8.90-1"))
    deb = "".join(f"Package: {name}\nSize: 1\nVersion: {version}\n\n" for name, version in rows)
    rpm = "".join(
        f'<name>{name}</name><version epoch="0" ver="{version[:-2]}" rel="1"/>'
        for name, version in rows
    )
    for path, content in {
        "ubuntu2404/x86_64/Packages.gz": gzip.compress(deb.encode()),
        "rhel9/x86_64/repodata/a-primary.xml.gz": gzip.compress(rpm.encode()),
        "rhel9/x86_64/repodata/repomd.xml": b'<location href="repodata/a-primary.xml.gz"/>',
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(content)
    with FileServer(tmp_path) as server:
        yield server


@pytest.mark.parametrize("fields", [{}, {"os": "rocky", "os_version": "9.6"}])
def test_the_index_tells_the_whole_minors_and_their_versions(mirror, fields):
    host = described(**fields)
    whole = plan(host, version="1.26", cuda="12.9", repo_url=mirror.url)
    assert carried_minors(host, whole.settings, whole.stacks[0]) == ((Version("12.9"),), [])
    asked = len(mirror.requests)
    pins = system_versions(host, whole.settings, whole.stacks[0].spec)
    assert pins == tuple((f"{name}-12-9", "12.9.10-1") for name in RUNTIME)
    assert len(mirror.requests) == asked
    with pytest.raises(FindingError, match="lists no libcublas-12-8"):
        system_versions(host, whole.settings, plan(host, version="1.26").stacks[0].spec)


def test_an_index_out_of_reach_means_wheels_only_where_nothing_was_set(mirror, monkeypatch):
    monkeypatch.setitem(table("platforms"), "repository", f"{mirror.url}/gone")

    def carried(host, **settings):
        whole = plan(host, version="1.26", **settings)
        minors, findings = carried_minors(host, whole.settings, whole.stacks[0])
        return minors, [finding.severity for finding in findings]

    assert carried(with_toolkit()) == carried(described(), cuda_source="wheels") == (None, [])
    assert not mirror.requests
    assert carried(described()) == ((), ["warning"])
    assert carried(described(), cuda_source="packages") == (None, [])
    assert carried(described(), repo_url=f"{mirror.url}/gone") == (None, [])


def test_the_controller_and_hosts_know_each_package_manager_that_a_platform_names():
    named = {row["manager"] for row in table("platforms")["platform"]}
    assert named == set(managers.MANAGERS) == set(registry.MANAGERS)


def test_drivers_are_told_from_toolkits():
    drivers = """cuda-drivers-550 nvidia-open libnvidia-compute-535-server libnvidia-cfg1-535
        libnvidia-ml1 libcuda1 kmod-nvidia-open-dkms linux-modules-nvidia-580-server-open-aws
        nvidia-driver-cuda-libs nvidia-fabric-manager nvidia-l4t-cuda cuda-compat-12-8
        nvidia-settings nvidia-xconfig libxnvctrl0 libXNVCtrl libnvsdm libnvsdm-570 nvlsm"""
    others = """cuda-driver-dev-12-8 cuda-driver-devel-12-8 cuda-nvml-dev-12-8 libcudart12
        libnvidia-container1 nvidia-container-toolkit libnvinfer10 libnvjitlink-12-8 libcudnn8
        linux-headers-6.8.0-1021-nvidia linux-headers-6.8.0-1021-nvidia-64k"""
    job = {"driver_packages": driver_packages()}
    found = [name for name in f"{drivers} {others}".split() if is_driver(job, name)]
    assert found == drivers.split()


def test_yums_table_is_read_with_its_wrapped_rows_and_replacements():
    output = """\
 Package                    Arch     Version         Repository   Size
Installing:
 libcublas-12-4             x86_64   12.4.5.8-1      cuda        346 M
     replacing  oldblas.x86_64 1.0-1
Installing for dependencies:
 cuda-toolkit-12-4-config-common
                            noarch   12.4.127-1      cuda        5.9 k
Updating for dependencies:
 nvidia-driver-latest-dkms  x86_64   3:550.90.07-1   cuda         29 M

Transaction Summary
Total download size: 375 M
"""
    new = ["libcublas-12-4", "cuda-toolkit-12-4-config-common"]
    changed = ["nvidia-driver-latest-dkms"]
    versions = dict(zip(new + changed, ("12.4.5.8-1", "12.4.127-1", "3:550.90.07-1"), strict=True))
    expected = (new, changed, ["oldblas"], 375 << 20, 750 << 20, versions)
    assert dnf.read_transaction(output) == expected


def test_apt_entries_are_found_in_both_formats():
    lines = "# deb http://off/ /\ndeb [arch=amd64 signed-by=/k] http://a/repos ubuntu2404/x86_64/\n"
    stanzas = (
        "Types: deb\nURIs: http://b/common\n# note\nSuites:\n r36.4\n\n"
        "Types: deb\nURIs: http://off\nSuites: /\nEnabled: no\n"
    )
    found = [*apt_sources.one_line_entries("", lines), *apt_sources.deb822_entries("", stanzas)]
    assert [entry[1:] for entry in found] == [
        ("http://a/repos/ubuntu2404/x86_64", ""),
        ("http://b/common", "r36.4"),
    ]


@pytest.mark.parametrize(("times", "source"), [(1, "packages"), (None, None)])
def test_a_failed_read_of_the_index_does_not_settle_a_stack_on_wheels(
    monkeypatch, tmp_path, times, source
):
    names = ["cuda-cudart", "libcublas", "libcufft", "libcurand"]
    listing = tmp_path / "ubuntu2404/x86_64/Packages.gz"
    listing.parent.mkdir(parents=True)
    listing.write_text("".join(f"Package: {name}-13-0\nVersion: 1\n\n" for name in names))
    monkeypatch.setattr(downloads, "PAUSES", (0, 0))
    with FileServer(tmp_path) as server:
        monkeypatch.setitem(table("platforms"), "repository", server.url)
        server.fail("Packages", 503, times=times)
        ask = partial(carried_minors, described(), parse_settings({}), planned(described()))
        if source:
            assert ask() == ((Version("13.0"),), [])
        else:
            with pytest.raises(FindingError, match="HTTP 503"):
                ask()


@pytest.mark.parametrize("answer", [b"", b"<html>Log in</html>", b"\x1f\x8b\x08"])
def test_nor_does_an_answer_that_is_no_index(monkeypatch, mirror, tmp_path, answer):
    (tmp_path / "ubuntu2404/x86_64/Packages.gz").write_bytes(answer)
    monkeypatch.setitem(table("platforms"), "repository", mirror.url)
    monkeypatch.setattr(downloads, "PAUSES", (0, 0))
    with pytest.raises(FindingError, match="Could not fetch"):
        carried_minors(described(), parse_settings({}), planned(described()))


@pytest.mark.parametrize(("suffix", "packer"), [("zst", zstd), ("xz", lzma), ("bz2", bz2)])
def test_a_rebuilt_mirror_is_read_however_it_is_packed(mirror, tmp_path, suffix, packer):
    folder = tmp_path / "rhel9/x86_64/repodata"
    listing = gzip.decompress((folder / "a-primary.xml.gz").read_bytes())
    (folder / f"b-primary.xml.{suffix}").write_bytes(packer.compress(listing))
    (folder / "repomd.xml").write_text(
        f'<repomd><location href="repodata/b-primary.xml.{suffix}"/>'
    )
    host = described(os="rocky", os_version="9.6")
    whole = plan(host, version="1.26", repo_url=mirror.url)
    assert carried_minors(host, whole.settings, whole.stacks[0]) == ((Version("12.9"),), [])


@pytest.mark.parametrize("times", [2, None])
@pytest.mark.parametrize(
    ("fields", "path", "fault"),
    [({}, "Packages.gz", "corrupt"), ({"os": "rocky", "os_version": "9.6"}, "primary", 404)],
)
def test_a_stale_index_is_fetched_again_and_never_means_wheels(
    monkeypatch, mirror, fields, path, fault, times
):
    monkeypatch.setitem(table("platforms"), "repository", mirror.url)
    monkeypatch.setattr(downloads, "PAUSES", (0, 0))
    mirror.fail(path, fault, times=times)
    host = described(**fields)
    ask = partial(carried_minors, host, parse_settings({}), planned(host))
    if times:
        assert ask() == ((Version("12.9"),), [])
    else:
        with pytest.raises(FindingError, match="Could not fetch"):
            ask()
    assert mirror.requests[-1].headers["Cache-Control"] == "no-cache"


@pytest.mark.parametrize(
    ("release", "usual", "newest"),
    [
        ("", "3.11", "3.11"),
        (".5.20240708", "3.11", "3.11"),
        (".6.20250107", "3.12", "3.12"),
        (".8.20250915", "3.12", "3.13"),
        (".12.20260622", "3.12", "3.14"),
    ],
)
def test_amazon_linux_gets_a_python_that_its_images_release_has(release, usual, newest):
    text = f'ID="amzn"\nVERSION_ID="2023"\nPRETTY_NAME="Amazon Linux 2023{release}"'
    host = replace(described(os="amzn", os_version="2023"), os=parse_os_release(text))
    assert f"python{usual}" in names(host)
    packaged = [f"3.{n}" for n in range(11, 15) if f"python3.{n}" in names(host, python=f"3.{n}")]
    assert packaged[-1] == newest


STOCK_RULES = """permissive = 0
allow perm=any uid=0 trust=1 : all
deny_audit perm=any pattern=ld_so : all
deny_audit perm=any all : ftype=application/x-bad-elf
{}
allow perm=open all : ftype=application/x-sharedlib trust=1
deny_audit perm=open all : ftype=application/x-sharedlib
deny_audit perm=execute all : all
allow perm=open all : all
"""


@pytest.mark.parametrize(
    ("rules", "warned"),
    [
        (None, False),
        ("", True),  # only root can read them
        (STOCK_RULES.format(""), True),
        (STOCK_RULES.format("").replace("= 0", "= 1"), False),
        (STOCK_RULES.format("allow perm=any all : dir=/opt/"), False),
        (STOCK_RULES.format("allow perm=any all : dir=/opt/other/"), True),
        (STOCK_RULES.format("allow perm=any uid=0 : dir=/opt/ort-gpu/"), True),
        (STOCK_RULES.format("#allow perm=any all : dir=/opt/ort-gpu/"), True),
        (STOCK_RULES.format("") + "allow perm=any all : dir=/opt/ort-gpu/", True),  # too late
        ("permissive = 0\nallow perm=open all : all", False),
    ],
)
def test_fapolicyd_is_a_warning_until_a_rule_lets_every_user_into_the_prefix(rules, warned):
    host = replace(described(), fapolicyd=rules)
    whole = plan(host)
    assert whole.ok
    assert [each.code for each in whole.host_findings] == ["permission-denied"] * warned
    for finding in whole.host_findings:
        rule = finding.remedy.split("'")[1]
        assert not plan(replace(host, fapolicyd=STOCK_RULES.format(rule))).host_findings


def test_an_entry_that_is_put_back_keeps_its_login_private(tmp_path, monkeypatch):
    monkeypatch.setattr(record, "FOLDER", str(tmp_path))
    monkeypatch.setattr(record, "RECORD", str(tmp_path / "system.json"))
    monkeypatch.setattr("os.environ", {})
    entry = tmp_path / "ort-gpu.repo"
    entry.write_text("password=left by a run that was cut off")
    entry.chmod(0o600)
    job = {"manager": "dnf", "source": None, "lock_timeout": 1, "proxy": None}
    packages = dnf.Dnf(job, record.Record())
    packages.write_source(str(entry), b"an entry without a login")
    packages.undo_source()
    assert (entry.read_text()[:8], entry.stat().st_mode & 0o777) == ("password", 0o600)
