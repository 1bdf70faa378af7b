"""Builds from source. No published 1.32.0 for x86_64 has code for compute capability 10.0."""

import hashlib
import shutil
import time
from types import SimpleNamespace

import pytest

from lab import Package, finish
from tests.lab.build import sources
from tests.lab.stacks import CURRENT, deploy, findings, manifest, serves, settings, succeeded
from tests.lab.systems import packages

pytestmark = pytest.mark.slow

BUILD = {
    "version": "1.32.0",
    "assume": {"driver": "580.65.06", "gpus": ["10.0"]},
    "build": True,
    "verify": "changed",
}
HOLD, COUNT = "/var/tmp/hold-the-build", "/var/tmp/builds"


def wheelhouse(lab):
    return lab.wheels.wheelhouse("1.32.0", extra=["cmake<4", "ninja", "setuptools", "wheel"])


def binds():
    return {"/mnt": sources.nvcc(), "/opt/prebuilt": sources.prebuilt("1.32.0")}


def builds(*hosts):
    return [line for host in hosts if host.exists(COUNT) for line in host.read(COUNT).splitlines()]


@pytest.fixture(scope="module")
def first(lab, tmp_path_factory):
    """What a bare host came to, which took its tools from apt and its source from git."""
    folder = tmp_path_factory.mktemp("first")
    with lab.scope(), sources.git_server(folder, "v1.32.0", "lab:s3cret") as url:
        host = lab.start("first", binds=binds())
        real = {"/usr/local/cuda-13.0/bin/nvcc": '#!/bin/sh\nexec /mnt/bin/nvcc "$@"\n'}
        nvidia = lab.cuda_repository(
            "debian-12", "13.0", extra=[Package("cuda-nvcc-13-0", "13.0.88-1", real)]
        )
        more = {"repo_url": nvidia.base_url, "repo_fingerprint": nvidia.fingerprint}
        more |= {"cuda_source": "packages", "build_source": url}
        result = succeeded(deploy(lab, host, lab.serve(wheelhouse(lab)), **BUILD, **more))
        seen = SimpleNamespace(
            result=result,
            manifest=manifest(host),
            release=serves(host),
            packages=packages(host),
            builds=builds(host),
            records=host.run(f"cat /opt/ort-gpu/.ort-gpu/builds/*/log {CURRENT}/*.json").stdout,
            left=host.run("ls /opt/ort-gpu/.ort-gpu/builds/*").stdout.split(),
        )
        host.run(f"rm -r /opt/ort-gpu {COUNT} /var/lib/apt/lists")
        seen.equipped = host.snapshot()
        return seen


@pytest.fixture
def fleet(lab, first, tmp_path):
    """Starts hosts that have the tools, and deploys to them with a cache of its own."""
    index = lab.serve(wheelhouse(lab))
    data = settings(index, **BUILD, build_source=sources.SOURCE, cuda_source="existing")

    def process(hosts, cache="cache", **more):
        return lab.pyinfra_process(
            hosts,
            "deploys/ort_gpu.py",
            data=data | {f"ort_{key}": value for key, value in more.items()},
            env={"ORT_GPU_CACHE": str(tmp_path / cache)},
        )

    return SimpleNamespace(
        index=index,
        start=lambda name, **more: lab.start(
            name, first.equipped, layered=True, binds=binds(), **more
        ),
        process=process,
        deploy=lambda hosts, **more: finish(process(hosts, **more)),
    )


def test_a_bare_host_gets_its_tools_and_builds_the_tag(first):
    assert {"g++", "git", "patch", "python3-dev", "cuda-toolkit-13-0"} <= set(first.packages)
    assert "cuda-drivers" not in first.packages
    (arguments,) = first.builds
    assert "CMAKE_CUDA_ARCHITECTURES=100 " in arguments
    assert first.manifest["ort"]["source"] == "build"
    assert first.manifest["ort"]["build"]["sass"] == ["100"]
    assert first.release == "1.32.0"
    assert not {"source", "build", "tools"} & set(first.left)


def test_the_password_of_the_source_is_shown_and_kept_nowhere(first):
    assert "git clone" in first.records
    assert "s3cret" not in first.result.output + first.records


def test_three_hosts_share_one_build_that_outlives_its_connection(fleet):
    hosts = [fleet.start(name) for name in "abc"]
    for host in hosts:
        host.write(HOLD, "")
    run = fleet.process(hosts, c_api=True)
    while not (builder := next((host for host in hosts if host.exists(COUNT)), None)):
        assert run.poll() is None, finish(run)
        time.sleep(0.2)
    while not builder.run("find /opt/ort-gpu -name '*providers_cuda.so'").stdout:
        assert run.poll() is None, finish(run)
    time.sleep(1)
    builder.drop_connections()
    cut = finish(run)
    assert cut.returncode == 1
    assert set(findings(cut)) == {"unreachable"}
    assert "compiling: step" in cut.output
    assert not any(host.exists(CURRENT) for host in hosts)

    # The others come first this time, and must still leave the build to the host that has it.
    hosts.sort(key=lambda host: host is builder)
    run = fleet.process(hosts, c_api=True)
    assert any("resuming the build" in line for line in run.stderr)
    for host in hosts:
        host.run(f"rm {HOLD}")
    succeeded(finish(run))
    assert len(builds(*hosts)) == 1
    assert len({str(manifest(host)["ort"]) for host in hosts}) == 1
    assert serves(hosts[0]) == "1.32.0"

    hosts[0].write("/root/release.c", sources.PRINT_RELEASE)
    flags = f"-I{CURRENT}/include/onnxruntime -L{CURRENT}/libs -lonnxruntime"
    program = hosts[0].run(f"gcc release.c {flags} && {CURRENT}/bin/ort-run ./a.out")
    assert program.stdout == "1.32.0\n"

    before = [host.commands() + 1 for host in hosts], len(fleet.index.requests)
    succeeded(fleet.deploy(hosts, c_api=True, cache="empty"))
    assert ([host.commands() for host in hosts], len(fleet.index.requests)) == before

    # A controller that has lost its cache takes the build back from a host.
    succeeded(fleet.deploy(hosts[:1], cache="empty"))
    assert manifest(hosts[0])["generation"] == 2
    assert len(builds(*hosts)) == 1


def test_a_build_without_the_gpus_code_reaches_no_host(fleet):
    hosts = [fleet.start(name) for name in "ab"]
    for host in hosts:  # this wheel never runs, and is packed sooner without the real libraries
        host.run("for so in /opt/prebuilt/*/capi/*.so*; do mount --bind /usr/bin/true $so; done")
    result = fleet.deploy(hosts, build_options=["OWN_ARCHITECTURES=75"])
    assert set(findings(result)) == {"no-kernel-image"}
    assert "has no code for sm_100, only for 75" in result.output
    assert len(builds(*hosts)) == 1
    assert not any(host.exists(CURRENT) for host in hosts)


def test_a_failure_shows_the_error_and_where_the_log_is(fleet):
    host = fleet.start("a")
    host.write("/opt/ort-gpu/.ort-gpu/builds/superseded/stack.json", '"default"')
    result = fleet.deploy([host], build_options=["WITH_A_MISTAKE=ON"], build_jobs=3)
    assert findings(result) == ["build-failed"]
    assert 'error: identifier "never_declared" is undefined' in result.output
    log = result.output.partition("The whole log is ")[2].split()[0]
    assert "--parallel 3" in host.read(log)
    assert not host.exists("/opt/ort-gpu/.ort-gpu/builds/superseded")


def test_disk_and_tools_are_checked_before_anything_is_sent(fleet):
    small, plain = fleet.start("small", tmpfs={"/srv": "1g"}), fleet.start("plain")
    plain.run("rm /usr/bin/g++* /usr/bin/git")
    own = {small: {"ort_prefix": "/srv/ort"}, plain: {"ssh_user": "plain"}}
    result = fleet.deploy(own)
    assert sorted(findings(result)) == ["build-failed", "disk-full"]
    assert "small cannot make the build, for a reason of its own" in result.output
    assert "The build needs a GCC from 11 to 15, git." in result.output
    assert not small.exists("/srv/ort/.ort-gpu/files")


def test_a_source_whose_wheel_would_refuse_the_python_is_not_compiled(fleet, tmp_path):
    source = shutil.copytree(sources.SOURCE, tmp_path / "source")
    (source / "setup.py").write_text('setup(python_requires=">=3.12")')
    host = fleet.start("a")
    result = fleet.deploy([host], build_source=source)
    assert findings(result) == ["build-failed"]
    assert "Nothing was compiled, as the source needs Python >=3.12" in result.output
    assert not builds(host)


def archives(server, *names):
    """Serve an archive for each name, and return their rows of deps.txt."""
    for name in names:
        (server.folder / name).mkdir()
        (server.folder / name / "CMakeLists.txt").write_text(f'message(STATUS "Unpacked {name}")')
        with open(
            shutil.make_archive(server.folder / name, "zip", server.folder, name), "rb"
        ) as file:
            yield f"{name};{server.url}/{name}.zip;{hashlib.sha1(file.read()).hexdigest()}\n"


@pytest.mark.parametrize("through", ["the controller", "a bundle"])
def test_a_host_with_no_route_out_builds(lab, fleet, tmp_path, through):
    sealed, server = fleet.start("sealed", offline=True), lab.serve()
    rows = "".join(archives(server, "used_re2", "used_onnx", "spare", "dawn"))
    data = {"index_url": str(wheelhouse(lab))}
    with sources.git_server(tmp_path / "git", "v1.32.0", "lab:s3cret", rows) as url:
        if through == "a bundle":
            succeeded(lab.ort_gpu("bundle", tmp_path / "in", "--build=1.32.0", f"--source={url}"))
            data |= {"wheel_mirror": tmp_path / "in", "build_source": None}
            (server.folder / "used_re2.zip").unlink()
        else:
            data |= {"build_source": url}
            (server.folder / "spare.zip").unlink()
        result = succeeded(fleet.deploy([sealed], **data))
    assert serves(sealed) == "1.32.0"
    log = sealed.run("cat /opt/ort-gpu/.ort-gpu/builds/*/log").stdout
    assert "Unpacked used_re2" in log
    assert "s3cret" not in log + result.output
    assert not any("dawn" in request.path for request in server.requests)


def test_an_archive_that_nobody_has_is_named_and_can_be_mirrored(lab, fleet, tmp_path):
    host, server = fleet.start("a"), lab.serve()
    source = shutil.copytree(sources.SOURCE, tmp_path / "source")
    (source / "cmake/deps.txt").write_text("".join(archives(server, "used_onnx", "spare")))
    place = f"{server.url.removeprefix('http://')}/used_onnx.zip"
    (tmp_path / "mirror" / place).parent.mkdir(parents=True)
    (server.folder / "used_onnx.zip").rename(tmp_path / "mirror" / place)
    (server.folder / "spare.zip").unlink()
    result = fleet.deploy([host], build_source=source)
    assert findings(result) == ["download-failed", "build-failed"]
    assert f"Put it in ort_wheel_mirror as {place};" in result.output
    succeeded(fleet.deploy([host], build_source=source, wheel_mirror=tmp_path / "mirror"))
