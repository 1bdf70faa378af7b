"""What a plan does about a Python without distutils, and about a prefix that SELinux confines."""

from dataclasses import replace

import pytest

from tests.plan.hosts import described, errors
from tests.system.test_plan import names, plan


def without_distutils(root=True, **fields):
    host = described(**{"os": "debian", "os_version": "11"} | fields)
    pythons = tuple(replace(python, distutils=False) for python in host.pythons)
    return replace(host, pythons=pythons, root=root)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"pythons": []},
        {"os": "ubuntu", "os_version": "20.04"},
        {"os": "ubuntu", "os_version": "20.04", "arch": "aarch64", "l4t": "35.4.1"}
        | {"gpus": ["8.7"], "driver": None},
    ],
)
def test_root_installs_distutils(fields):
    assert "python3-distutils" in names(without_distutils(**fields))


def test_a_later_python_and_an_rpm_host_need_none():
    assert "python3-distutils" not in names(described(pythons=[]))
    assert "python3-distutils" not in names(described(os="rhel", os_version="8.6"))


def test_another_user_gets_a_standalone_python_or_the_command():
    host = without_distutils(root=False)
    assert plan(host).stacks[0].spec.python.standalone
    refusal = plan(host, system_site_packages=True)
    assert errors(refusal) == {"python-unavailable"}
    assert "sudo apt-get install python3-distutils" in [each.remedy for each in refusal.findings]


@pytest.mark.parametrize(
    ("label", "root", "warned"),
    [("", True, False), ("usr_t", True, False), ("var_t", True, True), ("var_t", False, False)],
)
def test_a_prefix_from_which_selinux_starts_no_service_is_a_warning(label, root, warned):
    host = described()
    prefix = replace(host.prefix, path="/srv/ort", selinux_type=label)
    findings = plan(replace(host, prefix=prefix, root=root)).host_findings
    command = "sudo semanage fcontext -a -t usr_t '/srv/ort(/.*)?' && sudo restorecon -R /srv/ort"
    assert [each.remedy.partition("  #")[0] for each in findings] == [command] * warned
