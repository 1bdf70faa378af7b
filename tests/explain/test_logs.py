"""Each log of logs.toml gives its findings, in whatever shape it arrives."""

import io
import json
import sys
import textwrap
from pathlib import Path

import pytest

from pyinfra_ort_gpu.explain import explain_stream, explain_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

CASES = tomllib.loads(Path(__file__).with_name("logs.toml").read_text())
PREFIXES = (
    "2031-02-03T09:10:11.123456789Z ",
    "[2031-02-03 09:10:11,120] ",
    "Feb  3 09:10:11 gpu-1 python[812]: ",
    "2031-02-03T09:10:11+0100 gpu-1 kernel: ",
    "2031-02-03T09:10:11.1Z stderr F ",
    "[   12.345678] ",
    "worker-1  | ",
    "#9 14.20 ",
    "    [gpu-1] ",
    "│ ",
)


def wrapped(log, width):
    return [
        part
        for line in log.splitlines()
        for part in textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
    ]


def cut(log, width):
    return [line[i : i + width] for line in log.splitlines() for i in range(0, len(line), width)]


def codes(findings):
    return [finding.code for finding in findings]


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def test_findings(case):
    findings = explain_text(case["log"])
    assert codes(findings) == case["codes"]
    if "says" in case:
        assert case["says"] in f"{findings[0].message} {findings[0].remedy}"


def test_encodings(case):
    log = case["log"].replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        assert explain_stream(io.BytesIO(log.encode(encoding))) == explain_text(case["log"])


def test_colours_and_invalid_bytes(case):
    log = b"\xff\xc3\x00\n" + case["log"].replace(" ", "\x1b[0m \x1b[1;31m").encode() + b"\n\xe2"
    assert explain_stream(io.BytesIO(log)) == explain_text(case["log"])


def test_wrapped_at_words_under_a_prefix(case):
    for prefix in PREFIXES:
        log = "\n".join(prefix + line for line in wrapped(case["log"], 40))
        assert explain_text(log) == explain_text(case["log"]), prefix


def test_cut_in_the_middle_of_words(case):
    for width in range(60, 101):
        assert codes(explain_text("\n".join(cut(case["log"], width)))) == case["codes"], width


def test_inside_json(case):
    assert explain_text(json.dumps({"stderr": case["log"]})) == explain_text(case["log"])
