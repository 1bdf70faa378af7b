"""A rollback holds until a setting that shapes the stack changes."""

import pytest

from pyinfra_ort_gpu.settings.model import STACK_SETTINGS
from tests.plan.choose.test_installed import holding
from tests.plan.hosts import described, planned

CHANGES = {
    "version": "1.28",
    "cuda": "13",
    "cudnn": "9",
    "python": "3.12",
    "cuda_source": "wheels",
    "cuda_home": "/opt/cuda",
    "build": True,
    "build_source": "https://git.example/ort",
    "build_options": ["A=1"],
    "c_api": True,
    "tensorrt": True,
    "system_site_packages": True,
}


@pytest.fixture
def held():
    spec = planned(described(), version="1.26").spec
    return holding(described(), spec, held=planned(described()).digest)


@pytest.mark.parametrize("name", CHANGES)
def test_each_setting_that_shapes_a_stack_ends_a_hold(held, name):
    assert STACK_SETTINGS[name].shapes
    assert planned(held).held
    assert not planned(held, **{name: CHANGES[name]}).held


def test_other_settings_do_not(held):
    assert planned(held, keep=5, upgrade=True, verify="changed", on_switch="true").held
