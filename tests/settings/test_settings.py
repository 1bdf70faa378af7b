"""Settings are read as people write them, and mistakes come with their fix."""

import pytest

from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.settings import parse_settings


def mistakes(**data):
    with pytest.raises(FindingError) as caught:
        parse_settings(data)
    assert {finding.code for finding in caught.value.findings} == {"bad-setting"}
    return [f"{finding.message} {finding.remedy}" for finding in caught.value.findings]


@pytest.mark.parametrize(
    ("key", "given", "meant"),
    [
        ("python", 3.1, "3.10"),
        ("python", 3.12, "3.12"),
        ("python", "python3.9", "3.9"),
        ("python", "/opt//py/bin/python3", "/opt/py/bin/python3"),
        ("version", 1.2, "1.20"),
        ("version", 1.99, "1.99"),
        ("version", "1.26.*", "1.26"),
        ("version", ">=1.20,<1.24", ">=1.20,<1.24"),
        ("cuda", 13, "13"),
        ("cuda", 12.0, "12.0"),
        ("cudnn", 9.14, "9.14"),
        ("gpus", "0, 2", "('0', '2')"),
        ("gpus", 0, "('0',)"),
        ("watch", True, "86400"),
        ("watch", "daily", "86400"),
        ("watch", "1h 30min", "5400"),
        ("watch", "1.5 days", "129600"),
    ],
)
def test_what_a_value_means(key, given, meant):
    assert str(getattr(parse_settings({f"ort_{key}": given}).stacks[0], key)) == meant


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        ({"ort_cudnn": 9.1}, '"9.1" or "9.10"'),
        ({"ort_verison": "1.26"}, "Did you mean ort_version?"),
        ({"ort_version": "latest"}, "a version, a prefix of one or a specifier"),
        ({"ort_version": True}, "a version, a prefix of one or a specifier"),
        ({"ort_upgrade": "yes"}, "True or False"),
        *(({"ort_watch": bad}, 'such as "6h"') for bad in (6, "5s", "1M", "-1h", "", "6h\nx=y")),
        ({"ort_metrics": "/var/lib/node_exporter"}, "ends in .prom"),
        ({"ort_cuda_source": "pip"}, "one of packages, jetpack, wheels, existing"),
        ({"ort_prefix": "stacks"}, "starts with / or ~/"),
        ({"ort_prefix": "/opt/a:b"}, "starts with / or ~/"),
        ({"ort_prefix": "/opt/a\nb"}, "line breaks"),
        ({"ort_prefix": "/"}, "a folder of its own"),
        ({"ort_stacks": {"../etc": {}}}, "letters, digits"),
        ({"ort_stacks": {".ort-gpu": {}}}, "letters, digits"),
        ({"ort_stacks": {"a\n": {}}}, "letters, digits"),
        ({"ort_stacks": ["a"]}, "names and their settings"),
        ({"ort_stacks": {"a": {"ort_prefix": "/x"}}}, "move it out of ort_stacks"),
        ({"ort_ld_so": "web"}, "one of isolated, strict, default"),
        ({"ort_assume": {"gpus": ["H100"]}}, "compute capabilities"),
        ({"ort_requirements": "nowhere.txt"}, "folder; there is none at"),
        ({"ort_wheel": "https://example.com/a.whl"}, "#sha256="),
    ],
)
def test_mistakes(data, advice):
    (said,) = mistakes(**data)
    assert advice in said


def test_all_mistakes_come_at_once_and_without_passwords():
    said = mistakes(ort_index_url="ftp://me:secret@example.com/", ort_keep=0, ort_nonsense=1)
    said += mistakes(ort_proxy="me:secret@proxy:3128", ort_model="https://me:secret@example.com/m")
    assert len(said) == 5
    assert "secret" not in "".join(said)


def test_a_stack_inherits_what_it_does_not_set():
    stacks = {"a": {"cuda": 12, "ort_version": None}, "b": None}
    a, b = parse_settings(
        {"ort_version": "1.26", "ort_keep": 3, "ort_stacks": stacks, "x": 1}
    ).stacks
    assert (str(a.cuda), str(a.version), a.keep) == ("12", "", 3)
    assert (b.name, str(b.cuda), str(b.version)) == ("b", "", "1.26")


def test_a_models_numbers_may_be_text_as_yaml_makes_them():
    entry = {"host_path": "/m.onnx", "tolerance": "1e-3", "min_speedup": 2}
    (model,) = parse_settings({"ort_model": entry}).shared.model
    assert (model.tolerance, model.min_speedup) == (0.001, 2)
    for wrong in (True, "nan", "5%", -1, [1]):
        assert "a number from 0 up" in mistakes(ort_model=entry | {"tolerance": wrong})[0]
