"""`ort_undo` takes back a rollout's own switches, and nothing that happened before or since."""

from dataclasses import replace

import pytest

from pyinfra_ort_gpu.plan.upkeep import plan_rollback, switch_id
from pyinfra_ort_gpu.settings import parse_settings
from tests.plan.choose.test_installed import holding
from tests.plan.hosts import described, planned


def host_with(name="gpu-1", **changes):
    """A host with the stacks web and batch, which have both gone from generation 1 to 2."""
    host = holding(described(name=name), planned(described()).spec)
    old = planned(described(), version="1.26").spec
    stack = replace(host.prefix.stacks[0], current=2, previous=1, previous_spec=old)
    stacks = tuple(replace(stack, name=each, **changes) for each in ("web", "batch"))
    return replace(host, prefix=replace(host.prefix, stacks=stacks))


def undone(host):
    undo = {"gpu-1": {"web": switch_id(host_with().prefix.stack("web"))}}
    settings = parse_settings({"ort_stacks": {"web": {}, "batch": {}}, "ort_undo": undo})
    plan = plan_rollback(host, settings)
    assert plan.ok
    return [(stack.name, stack.action) for stack in plan.stacks]


def test_only_the_named_stack_of_the_named_host_goes_back():
    assert undone(host_with()) == [("web", "rollback")]
    assert undone(host_with("gpu-2")) == []


@pytest.mark.parametrize(
    "since",
    [
        {"current": 1, "previous": 2},
        {"current": 3, "previous": 2},
        {"current": 3},
        {"previous": 3},
        {"previous_hashes": frozenset({"1" * 64})},
    ],
    ids=["undone", "upgraded", "repeated", "returned", "reinstalled"],
)
def test_a_stack_that_has_moved_since_stays(since):
    assert undone(host_with(**since)) == []
