"""The fields of `facts.GpuHost`. tests/lab/test_upgrade.py compares it with the last release's."""

import json
import re
from pathlib import Path

import pytest

from pyinfra_ort_gpu.model.manifest import manifest_from_json
from pyinfra_ort_gpu.model.stack import SavedChecks, Verdict
from pyinfra_ort_gpu.survey.fact import FIELDS, host_fact
from tests.manual import ROOT
from tests.plan.choose.test_installed import holding
from tests.plan.hosts import described

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.mark.parametrize("kind", FIELDS, ids=lambda kind: kind.__name__)
def test_each_field_exists_and_is_documented(kind):
    listed = set(FIELDS[kind].split())
    assert listed <= set(kind.__annotations__)
    page = (ROOT / "docs/reference/facts.md").read_text()
    assert listed <= set(re.findall(r"`(\w+)`", page))


def test_the_fact_is_plain_data_without_internal_fields():
    spec = manifest_from_json(json.loads((FORMATS / "manifest-1.json").read_text())).spec
    fact = host_fact(holding(described(), spec, records=(("numpy", ("a.py,,",)),)))
    assert json.loads(json.dumps(fact)) == fact
    (stack,) = fact["prefix"]["stacks"]
    assert stack["manifest"]["spec"]["wheel"]["build"]["version"] == "1.26.0"
    assert (fact["gpus"][0]["capability"], "records" in stack) == ("9.0", False)


def test_fingerprints_are_the_text_that_hosts_store():
    spec = manifest_from_json(json.loads((FORMATS / "manifest-1.json").read_text())).spec
    verdict = json.loads((FORMATS / "verdict-1.json").read_text())
    checks = json.loads((FORMATS / "checks-1.json").read_text())
    stored = {"verdict": Verdict.from_json(verdict), "saved_checks": SavedChecks.from_json(checks)}
    (stack,) = host_fact(holding(described(), spec, **stored))["prefix"]["stacks"]
    assert stack["verdict"]["circumstances"] == verdict["circumstances"]
    assert stack["saved_checks"] == [checks["circumstances"], []]


def test_the_verdict_says_where_the_check_computed():
    spec = manifest_from_json(json.loads((FORMATS / "manifest-1.json").read_text())).spec
    check = {"gpu": True, "sessions": [{"model": "a.onnx", "asked": [], "got": ["CPU"]}]}
    stored = json.loads((FORMATS / "verdict-1.json").read_text()) | {"check": check}
    host = holding(described(), spec, verdict=Verdict.from_json(stored))
    (stack,) = host_fact(host)["prefix"]["stacks"]
    assert stack["verdict"]["check"] == check
    assert set(stack["verdict"]) == set(Verdict.__annotations__)
