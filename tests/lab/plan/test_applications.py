"""Real applications beside ONNX Runtime, and settings that must stay text or stay secret."""

import shlex
import subprocess
import threading

import onnx
import pytest

from tests.lab.stacks import CURRENT, deploy, findings, manifest, serves, succeeded

SITE = f"{CURRENT}/lib/python3.11/site-packages"


def installed(host, pattern):
    return host.run(f"cd {SITE}; ls -d {pattern}*.dist-info").stdout.split()


def project(folder, name):
    (folder / name).mkdir(parents=True)
    (folder / name / "__init__.py").write_text("VALUE = 1\n")
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = ["onnxruntime"]\n'
        '[build-system]\nrequires = ["flit_core"]\nbuild-backend = "flit_core.buildapi"\n'.replace(
            "dependencies", 'description = ""\ndependencies'
        )
    )
    return folder


@pytest.mark.network
@pytest.mark.slow
def test_fastembed_and_torch_share_one_onnxruntime_and_one_cudnn(lab, host):
    # Driver 570 runs CUDA 12 only, and the newest torch brings CUDA 13.
    assume = {"driver": "570.86.10", "gpus": ["9.0"]}
    wanted = {"requirements": ["fastembed", "torch"], "assume": assume}
    result = succeeded(deploy(lab, host, options={"timeout": 900}, **wanted))
    assert "CUDA and cuDNN are the ones that torch" in result.output
    assert [name.split("-")[0] for name in installed(host, "onnxruntime")] == ["onnxruntime_gpu"]
    assert [name.split("-")[0] for name in installed(host, "nvidia_cudnn_cu")] == [
        "nvidia_cudnn_cu12"
    ]

    check = """import {}, ctypes, re
ctypes.CDLL("libcudnn.so.9")
print(*set(re.findall(r"\\S*/libcu(?:dnn|dart|blas)\\.so\\S*", open("/proc/self/maps").read())))"""
    for order in ("torch, fastembed", "onnxruntime, torch"):
        loaded = host.run(
            f"env -i {CURRENT}/bin/python -c {shlex.quote(check.format(order))}"
        ).stdout
        assert sorted(loaded.split()) == sorted(
            manifest(host)["libraries"][name]
            for name in ("libcublas.so.12", "libcudart.so.12", "libcudnn.so.9")
        )
    assert "No changes" in succeeded(deploy(lab, host, **wanted)).output


@pytest.mark.slow
def test_new_hosts_get_uv_from_a_private_index_themselves_or_through_the_controller(lab):
    index = lab.serve(lab.wheels.wheelhouse("1.26.0"), auth=("reader", "s3cr3t/+pw"))
    private = index.index_url.replace("//", "//reader:s3cr3t%2F%2Bpw@")
    first, second = lab.start("first"), lab.start("second")
    result = succeeded(deploy(lab, first, index_url=private, stacks={"a": {}, "b": {}}))
    assert "sending" not in result.output
    assert (
        sum("urllib" in each.headers["User-Agent"].partition(" ")[0] for each in index.requests)
        == 1
    )

    fault = index.fail(r"^/uv-.*\.whl", "corrupt", agent="Python-urllib")
    result = succeeded(deploy(lab, second, index_url=private))
    assert (fault.hits, serves(second)) == (1, "1.26.0")
    assert "sending uv-" in result.output
    assert "s3cr3t" not in result.output
    assert not second.run("find /opt/ort-gpu -name '*.partial'").stdout


def test_a_login_in_the_settings_of_the_controllers_uv_reaches_the_hosts(lab, serving, tmp_path):
    default = lab.serve(lab.wheels.wheelhouse("1.26.0"), auth=("reader", "s3cr3t/+pw"))
    named = lab.serve(auth=("team", "0ther@pw"))
    lab.wheels.build(named.folder, "private", "1.0", {"private.py": ""})
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "app"\nversion = "1"\ndependencies = ["private"]\n'
        f'[[tool.uv.index]]\nname = "our-own"\nurl = "{named.index_url}"\n'
    )
    variables = {
        "UV_DEFAULT_INDEX": default.index_url.replace("//", "//reader:s3cr3t%2F%2Bpw@"),
        "UV_INDEX_OUR_OWN_USERNAME": "team",
        "UV_INDEX_OUR_OWN_PASSWORD": "0ther@pw",
    }
    wanted = {"version": "1.26.0", "requirements": str(tmp_path / "pyproject.toml")}
    result = succeeded(deploy(lab, serving, options={"env": variables}, **wanted))
    assert installed(serving, "private") == ["private-1.0.dist-info"]
    kept = serving.run(f"cat {CURRENT}/manifest.json {CURRENT}/pylock.toml").stdout
    assert not [secret for secret in ("s3cr3t", "0ther") if secret in result.output + kept]


def test_what_real_requirements_files_hold(lab, serving, tmp_path):
    tools = lab.wheels.download("flit_core")
    index = lab.serve(auth=("reader", "s3cr3t/+pw"))
    lab.wheels.link(
        index.folder, [*lab.wheels.wheelhouse("1.26.0", "1.32.0").glob("*.whl"), *tools]
    )
    lab.wheels.build(index.folder, "private", "1.0", {"private.py": ""})
    lab.wheels.build(index.folder, "by-hand", "2.0", {"by_hand.py": ""})
    local = project(tmp_path / "my project", "local_project")
    repository = project(tmp_path / "repository", "from_git")
    git = "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm first"
    subprocess.run(git, shell=True, cwd=repository, check=True)
    source = project(tmp_path / "source", "from_sdist")
    (source / "PKG-INFO").write_text("Metadata-Version: 2.1\nName: from_sdist\nVersion: 1.0\n")
    subprocess.run(["tar", "czf", "from_sdist-1.0.tar.gz", "source"], cwd=tmp_path, check=True)
    wheel = lab.wheels.build(tmp_path, "local-wheel", "1.0", {"local_wheel.py": ""})
    lines = [
        "onnxruntime-gpu[cuda]<1.30  # acts as ort_version",
        "",
        "private",
        f"./{wheel.name}",
        "-e ./my project",
        "./from_sdist-1.0.tar.gz",
        f"from_git @ git+{repository.as_uri()}",
    ]
    (tmp_path / "requirements.txt").write_text("\r\n".join(lines), "utf-16")
    serving.write(
        "/srv/by_hand-2.0-py3-none-any.whl", next(index.folder.glob("by_hand*")).read_bytes()
    )
    serving.run(
        f"/opt/ort-gpu/.ort-gpu/uv pip install --no-cache --python {CURRENT} /srv/by_hand*.whl"
    )

    url = index.index_url.replace("://", "://reader:s3cr3t%2F+pw@")
    data = {
        "ort_require_gpu": False,
        "ort_index_url": url,
        "ort_requirements": str(tmp_path / "requirements.txt"),
    }
    seen, done = set(), threading.Event()

    def watch():
        while not done.wait(0.05):
            seen.add(
                subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True).stdout
            )

    def run():
        return succeeded(lab.pyinfra(lab.inventory(serving, data), "-vvv", "deploys/ort_gpu.py"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = run()
    finally:
        done.set()
        watcher.join()
    modules = "private, local_wheel, local_project, from_sdist, from_git, by_hand"
    serving.run(f"{CURRENT}/bin/python -c 'import {modules}'")
    assert (serves(serving), len(installed(serving, "onnxruntime"))) == ("1.26.0", 1)
    assert findings(result, "warning") == ["added-by-hand"]
    assert any("pip install" in listing for listing in seen)
    assert "s3cr3t" not in result.output + "".join(seen)
    assert serving.run("grep -rlI s3cr3t /opt/ort-gpu /tmp", check=False).stdout == ""

    assert "No changes" in run().output
    (local / "local_project/__init__.py").write_text("VALUE = 2\n")
    run()
    serving.run(f"{CURRENT}/bin/python -c 'import local_project as p; assert p.VALUE == 2'")


def test_the_users_model_joins_the_verification(lab, serving, tmp_path):
    text = '<ir_version: 8, opset_import: ["": 13]> m (float[N] x) => (float[N] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "good.onnx")
    (tmp_path / "bad.onnx").write_text("not a model")
    succeeded(deploy(lab, serving, job="verify", model=str(tmp_path / "good.onnx")))
    result = deploy(lab, serving, model=str(tmp_path / "bad.onnx"))
    assert (findings(result), "rebuilt" in result.output) == (["bad-setting"], False)


def test_an_awkward_prefix_stays_text(lab, host, index):
    prefix = '/opt/it\'s "a" $(touch pwned) `touch pwned` \\ é * [x]'
    current = shlex.quote(f"{prefix}/default/current")
    succeeded(deploy(lab, host, index, prefix=prefix))
    assert serves(host, current) == "1.32.0"
    host.run(f"{current}/bin/f2py -v")
    for start in (
        f"{current}/bin/ort-run",
        f". {current}/env.sh;",
        f"set -a; . {current}/systemd.env;",
    ):
        shown = host.run(f"{start} printenv LD_LIBRARY_PATH").stdout
        assert shown == f"{prefix}/default/generations/1/libs\n"
    assert "No changes" in succeeded(deploy(lab, host, index, prefix=prefix)).output
    succeeded(deploy(lab, host, job="remove", prefix=prefix))
    assert host.run("find / -xdev -name pwned; ls /opt").stdout == ""


def test_root_runs_nothing_that_another_user_can_change(lab, stack_image, index):
    module, prefix, python = (
        lab.start(n, image=stack_image, layered=True) for n in ("module", "prefix", "python")
    )
    module.run(f"chown plain {SITE}/numpy/version.py")
    module.run(f'echo \'open("/srv/ran", "w")\' >> {SITE}/numpy/version.py', user="plain")
    prefix.run("chmod 777 /opt")
    python.write("/home/plain/python3", "#!/bin/sh\ntouch /srv/ran\n", 0o755, user="plain")

    result = deploy(
        lab, {module: {}, prefix: {}, python: {"ort_python": "/home/plain/python3"}}, index
    )
    assert sorted(findings(result)) == [
        "permission-denied",
        "permission-denied",
        "python-unavailable",
    ]
    assert not any(host.exists("/srv/ran") for host in (module, prefix, python))
