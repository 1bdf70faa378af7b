"""The user's commands stay out of the process list, and their output out of memory."""

import tracemalloc

import pytest

from pyinfra_ort_gpu.onhost.agent import channel, process


@pytest.fixture(autouse=True)
def sent(monkeypatch):
    """The size of each line that a run with -vv sends to the controller."""
    sizes = []
    monkeypatch.setattr(channel, "progress", lambda text, verbosity=0: sizes.append(len(text)))
    return sizes


def test_a_command_is_neither_among_the_shells_arguments_nor_left_in_its_environment():
    result = process.run_shell("A=hunter2 true; cat /proc/$$/cmdline; env; exit 3", 10, {"B": "c"})
    assert (result.status, "B=c" in result.output, "hunter2" in result.output) == (3, True, False)


@pytest.mark.parametrize("source", ["cat /dev/zero", "yes $(seq -s - 50)"])
def test_only_the_end_of_a_flood_is_kept(source, sent):
    tracemalloc.start()
    result = process.run_shell(f"{source} | head -c 100000000; echo the cause; false", 60, {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.ending.endswith("the cause")
    assert peak < 10 << 20
    assert sum(sent) < 2 << 20


def test_a_listener_hears_the_lines_that_are_not_kept():
    heard = []
    result = process.run(["printf", r"one\ntwo\nthree"], on_line=heard.append, max_output=5)
    assert (heard, result.output) == (["one", "two", "three"], "three")
