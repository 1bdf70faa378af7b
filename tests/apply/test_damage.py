"""Files that are damaged on a host are found, and the next deploy replaces them."""

import pytest

from pyinfra_ort_gpu.onhost.agent import channel
from pyinfra_ort_gpu.onhost.checks import verify
from pyinfra_ort_gpu.onhost.stack import content
from tests.apply.bench import Bench, codes


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    bench.is_local = False  # so that files are sent
    with bench.patches:
        yield bench


@pytest.fixture
def model(tmp_path, bench):
    """A model that ONNX Runtime's stand-in refuses once it is empty."""

    def loading(python, checks, subject):
        for each in checks["models"]:
            with open(each["path"]) as stream:
                if not stream.read():
                    return verify.failed(channel.finding("bad-setting", "No model.", "Mend it."))
        return working(python, checks, subject)

    working = verify.verify_python
    bench.patches.enter_context(pytest.MonkeyPatch.context()).setattr(
        verify, "verify_python", loading
    )
    (tmp_path / "net.onnx").write_text("weights")
    return str(tmp_path / "net.onnx")


def sent(bench, name):
    (path,) = bench.stack.parent.glob(f".ort-gpu/files/*/{name}")
    return path


def test_only_a_verification_or_a_failure_reads_the_files_and_the_deploy_repairs(bench):
    failing = {"check": "! grep -q rotten $ORT_GPU_GENERATION/bin/activate"}
    assert bench.job("deploy", **failing).ok
    (bench.stack / "current/bin/activate").write_text("harmless")
    assert not bench.job("deploy", **failing).changed
    assert codes(bench.job("verify", **failing)) == ["library-corrupt"]
    assert bench.job("deploy", **failing).ok
    assert bench.linked("current").name == "2"

    (bench.stack / "current/bin/activate").write_text("rotten")
    assert bench.job("deploy", verify="always", **failing).ok
    assert bench.linked("current").name == "3"


def test_a_generation_of_the_first_release_is_not_rebuilt_for_its_lack_of_hashes(bench):
    assert bench.job("deploy").ok
    generation = bench.linked("current")
    (generation / content.INSTALLED).unlink()
    lines = (generation / "watch").read_text().splitlines(keepends=True)
    (generation / "watch").write_text("".join(n for n in lines if content.INSTALLED not in n))
    bench.touched()
    assert bench.job("verify").ok
    assert bench.job("deploy", verify="always").ok
    assert bench.linked("current") == generation


@pytest.mark.parametrize(("job", "damage"), [("deploy", ""), ("verify", "weighty")])
def test_a_damaged_model_is_sent_again(bench, model, job, damage):
    assert bench.job("deploy", model=model).ok
    sent(bench, "model.onnx").write_text(damage)
    result = bench.job(job, model=model, verify="always")
    assert (codes(result), "model-corrupt" in codes(result, "warning")) == ([], True)
    assert sent(bench, "model.onnx").read_text() == "weights"
    assert bench.linked("current").name == "1"


def test_a_model_that_the_host_found_damaged_is_sent_again_though_it_still_runs(bench, model):
    assert bench.job("deploy", model=model).ok
    sent(bench, "model.onnx").write_text("weighty")
    generation = str(bench.linked("current"))
    checks = verify.files.read_json(f"{generation}/checks.json") | {"circumstances": "host"}
    del checks["standing"]
    findings = verify.verify_generation(generation, checks | {"partial": False})["findings"]
    assert findings[0]["code"] == "model-corrupt"
    bench.touched()
    assert bench.job("deploy", model=model).ok
    assert sent(bench, "model.onnx").read_text() == "weights"


def test_a_new_generation_gets_every_damaged_file_again(bench, model):
    assert bench.job("deploy", version="1.26", model=model).ok
    whole = {path: path.read_bytes() for path in (sent(bench, "uv.whl"), sent(bench, "*.onnx"))}
    for path in whole:
        path.write_text("damaged")
    assert bench.job("deploy", version="1.32", model=model).ok
    assert {path: path.read_bytes() for path in whole} == whole


def test_a_file_that_is_sent_twice_leaves_no_partial_copy(bench, model):
    assert bench.job("deploy", model=model, stacks={"one": {}, "two": {}}).ok
    assert list(bench.stack.parent.rglob(".partial")) == []
