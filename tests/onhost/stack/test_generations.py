"""A stack's links and generations, in a real folder."""

import os

import pytest

from pyinfra_ort_gpu.onhost.agent import files
from pyinfra_ort_gpu.onhost.agent.channel import TaskError
from pyinfra_ort_gpu.onhost.stack.generations import Stack
from pyinfra_ort_gpu.onhost.stack.pruning import prune


@pytest.fixture
def stack(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "flush", lambda folder: None)
    return Stack(str(tmp_path), "app")


def switch(stack, repair=False):
    number = stack.begin()
    os.mkdir(stack.generation(number))
    files.write_json(f"{stack.generation(number)}/manifest.json", {})
    stack.switch(number, repair)
    return prune(stack, keep=2)[1]


def test_a_repair_keeps_the_generation_to_roll_back_to(stack):
    switch(stack), switch(stack), switch(stack, repair=True)
    assert (stack.linked("current"), stack.linked("previous"), stack.numbers()) == (3, 1, [1, 3])


def test_someone_elses_link_is_not_taken_over(stack):
    os.makedirs(stack.path("releases/7"))
    os.symlink("releases/7", stack.path("current"))
    with pytest.raises(TaskError, match="not a link that this tool made"):
        stack.linked("current")


def test_a_generation_that_cannot_be_deleted_blocks_no_upgrade(stack, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied", path)

    switch(stack), switch(stack)
    monkeypatch.setattr(files.shutil, "rmtree", refuse)
    assert [warning["severity"] for warning in switch(stack)] == ["warning"]
    switch(stack)
    assert stack.linked("current") == 4


def test_a_generation_that_is_set_aside_waits_only_for_its_own_run(stack):
    number = stack.begin()
    ticket = stack.set_aside(number)
    stack.clear_debris(keeping=stack.waiting(ticket))
    assert (stack.waiting(ticket), stack.waiting(None)) == (number, None)
    stack.clear_debris()
    stack.set_aside(stack.begin())
    assert (stack.numbers(), stack.waiting(ticket)) == ([number], None)
