"""The files of `ort_model` leave a host once nothing checks them."""

import hashlib

import pytest

from tests.apply.bench import Bench


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    bench.is_local = False  # so the models are sent
    with bench.patches:
        yield bench


def model(bench, content):
    (bench.folder / f"{content}.onnx").write_text(content)
    return str(bench.folder / f"{content}.onnx")


def on_host(bench):
    paths = list(bench.stack.parent.glob(".ort-gpu/files/*/model.onnx"))
    assert all(hashlib.sha256(path.read_bytes()).hexdigest() == path.parent.name for path in paths)
    return {path.read_text() for path in paths}


def test_a_model_stays_while_the_settings_or_a_generation_name_it(bench):
    assert bench.job("deploy", version="1.26", model=model(bench, "first")).ok
    assert bench.job("deploy", model=model(bench, "second")).ok
    assert on_host(bench) == {"second"}
    assert bench.job("deploy", version="1.32", model=model(bench, "third")).ok
    assert bench.job("deploy", stacks={"other": {}}, model=model(bench, "other")).ok
    assert on_host(bench) == {"second", "third", "other"}
    assert bench.job("remove", stack="other").ok
    assert bench.job("deploy", version="1.22").ok
    assert on_host(bench) == {"third"}


def test_the_models_of_failed_deploys_do_not_pile_up(bench):
    assert bench.job("deploy", version="1.26", model=model(bench, "serving")).ok
    for name in ("first", "second", "third"):
        assert not bench.job("deploy", version="1.32", model=model(bench, name), check="false").ok
    assert on_host(bench) == {"serving", "third"}
