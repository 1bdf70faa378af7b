"""A run drops no setting that came from a source which it does not see."""

import json

import pytest

from tests.apply.bench import Bench, codes

OLD, NEW = "1.26.0", "1.32.0"


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    with bench.patches:
        yield bench


@pytest.mark.parametrize(
    "typed",
    [
        {"system_site_packages": True},
        {"check": "true"},
        {"keep": 5},
        {"repo_url": "http://127.0.0.1:1"},
    ],
    ids=lambda typed: next(iter(typed)),
)
def test_a_forgotten_option_is_refused_until_it_is_dropped_on_purpose(bench, typed):
    (key,) = typed
    assert bench.job("deploy", typed=typed, check=None).ok
    refused = bench.job("deploy", check=None)
    assert codes(refused) == ["other-settings"]
    assert f"--data ort_{key}=null" in refused.findings[0].remedy
    assert bench.linked("current").name == "1"
    assert codes(bench.status(check=None)) == []
    assert bench.job("deploy", typed={key: None}, check=None).ok
    assert bench.job("deploy", check=None).ok


def test_options_for_one_run_may_be_left_out(bench):
    typed = {"upgrade": True, "stack": "default", "verify": "changed", "timeout": 99}
    assert bench.job("deploy", typed=typed).ok
    assert not (bench.stack / "origin.json").exists()


def test_a_forgotten_pin_is_remembered_while_the_stack_stays(bench):
    assert bench.job("deploy", typed={"version": OLD}).ok
    assert bench.job("deploy").ok
    assert codes(bench.job("deploy", system_site_packages=True)) == ["other-settings"]
    assert bench.job("deploy", version=NEW).ok  # it has moved into the inventory
    assert not (bench.stack / "origin.json").exists()


def test_a_forgotten_pin_does_not_end_a_hold(bench):
    assert bench.job("deploy", version=OLD).ok
    assert bench.job("deploy", typed={"version": NEW}).ok
    assert bench.job("rollback").ok
    assert codes(bench.job("deploy")) == ["other-settings"]
    assert bench.job("deploy", typed={"version": NEW}).ok
    assert bench.release() == OLD


def test_an_option_that_overruled_the_inventory_is_not_forgotten_either(bench):
    assert bench.job("deploy", typed={"version": NEW}, version=OLD).ok
    assert codes(bench.job("deploy", version=OLD)) == ["other-settings"]
    assert bench.job("deploy", typed={"version": OLD}, version=OLD).ok
    assert bench.job("deploy", version=OLD).ok


def test_a_keyword_is_dropped_only_by_its_own_deploy_file(bench):
    assert bench.job("deploy", deploy="mine.py", keywords={"keep": 5}).ok
    assert codes(bench.job("deploy", deploy="deploys/ort_gpu.py")) == ["other-settings"]
    assert bench.job("deploy", deploy="mine.py").ok
    assert bench.job("deploy", deploy="deploys/ort_gpu.py").ok


def test_further_group_data_counts_as_a_source(bench):
    assert bench.job("deploy", keep=5, group_data=["ort_keep"]).ok
    assert codes(bench.job("deploy")) == ["other-settings"]
    assert bench.job("deploy", group_data=[]).ok


def test_forgotten_stacks_do_not_become_a_stack_default(bench):
    assert bench.job("deploy", typed={"stacks": {"web": {}}}).ok
    assert codes(bench.job("deploy")) == ["other-settings"]
    assert not bench.stack.exists()


def test_a_host_that_is_named_without_its_inventory_keeps_its_check(bench):
    assert bench.job("deploy").ok
    assert codes(bench.job("deploy", inventory="gpu-1", check=None)) == ["other-settings"]
    assert bench.job("deploy", inventory="gpu-1", typed={"check": None}).ok


def test_the_record_of_the_last_release_still_counts(bench):
    assert bench.job("deploy", system_site_packages=True).ok
    options = {"ort_system_site_packages": "3cbc87c7681f34db"}
    record = {"deploy": "deploys/ort_gpu.py", "keywords": {}, "options": options, "digest": "0"}
    (bench.stack / "origin.json").write_text(json.dumps(record))
    bench.touched()
    assert codes(bench.job("deploy")) == ["other-settings"]
    assert bench.job("deploy", system_site_packages=True).ok
    assert bench.linked("current").name == "1"
