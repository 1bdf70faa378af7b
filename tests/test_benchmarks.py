"""The benchmark's meter counts what it should. No figure of the product is asserted here."""

import sys

import pytest

from benchmarks.measure import BenchmarkError, measure
from benchmarks.report import target_lines

# Leaves behind a detached process that has burnt half a second and filled 100 MB.
DETACHING = """
import os, time
reader, writer = os.pipe()
if not os.fork():
    os.setsid()
    filled = b"x" * (100 << 20)
    while time.process_time() < 0.5:
        pass
    os.close(writer)
    time.sleep(600)
os.close(writer)
os.read(reader, 1)
"""


def test_a_process_that_detaches_itself_is_counted_and_ended():
    sample = measure([sys.executable, "-c", DETACHING])
    assert sample["cpu"] >= 0.5
    assert sample["memory"] >= 100


@pytest.mark.parametrize("script", ["echo staged; exit 1", "echo failed", "echo staged staged"])
def test_a_run_that_did_not_do_its_job_gives_no_figure(script):
    with pytest.raises(BenchmarkError):
        measure(["sh", "-c", script], expect={"staged": 1})


def test_a_target_can_be_missed_and_one_without_figures_is_left_out():
    rows = list(target_lines({"plan": {"wall": 3.5}, "help": {"wall": 0.1}}))[2:]
    assert [row.split()[-2] for row in rows] == ["no", "yes"]
