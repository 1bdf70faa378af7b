"""Ansible's variables as pyinfra's host data. tests/lab/fleet deploys with them."""

import shlex

import pytest
from paramiko import SSHConfig
from pyinfra.api.exceptions import InventoryError

from pyinfra_ort_gpu.fleet.ansible.hosts import pyinfra_host
from pyinfra_ort_gpu.inventory import from_ansible
from pyinfra_ort_gpu.settings import parse_settings


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORT_GPU_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").touch()  # so that this machine's own does not count


def data(defaults=None, **variables):
    named = {f"ansible_{key}": value for key, value in variables.items()}
    found = pyinfra_host("a", named, defaults or {})[1]
    # test_ansible_trust.py tries what these do.
    host_keys = ("ssh_strict_host_key_checking", "ssh_known_hosts_file")
    return {key: value for key, value in found.items() if key not in host_keys}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"ssh_host": "b", "port": "2222"}, {"ssh_hostname": "b", "ssh_port": 2222}),
        ({"ssh_pass": 123456}, {"ssh_password": "123456"}),
        ({"become": "yes", "become_pass": "x"}, {"_sudo": True, "_sudo_password": "x"}),
        ({"become": "false"}, {"_sudo": False}),
        ({"become": True, "become_method": "su"}, {"_su_user": "root"}),
        ({"become": 1, "become_method": "community.general.doas"}, {"_doas": True}),
        ({"become_method": "pbrun"}, {}),
        ({"become": True, "become_flags": "-H -Si"}, {"_sudo": True, "_use_sudo_login": True}),
        ({"become": True, "sudo_user": "a", "su_user": "b"}, {"_sudo": True, "_sudo_user": "a"}),
        ({"ssh_common_args": "-F /dev/null"}, {"ssh_config_file": "/dev/null"}),
    ],
)
def test_connection_variables(variables, expected):
    assert data(**variables) == expected


def test_the_inventory_outranks_ansibles_configuration():
    defaults = {"ansible_remote_user": "cfg", "ansible_become": True}
    assert data(defaults) == {"ssh_user": "cfg", "_sudo": True}
    assert data(defaults, user="own", become=False) == {"ssh_user": "own", "_sudo": False}


@pytest.mark.parametrize(
    ("arguments", "command"),
    [
        ("-J me@jump:2200", "ssh -W [a]:2222 ssh://me@jump:2200"),
        ("-o 'ProxyJump one,two'", "ssh -J one -W [a]:2222 ssh://two"),
        ('-o ProxyCommand="ssh -q -W %h:%p %r@jump"', "ssh -q -W a:2222 ops@jump"),
    ],
)
def test_jump_hosts(arguments, command, tmp_path):
    (tmp_path / ".ssh/config").unlink()
    file = data(ssh_common_args=arguments, port=2222, user="ops")["ssh_config_file"]
    assert shlex.split(SSHConfig.from_path(file).lookup("a")["proxycommand"]) == command.split()


def test_a_jump_host_of_the_ssh_configuration_is_left_to_ssh_too(tmp_path):
    (tmp_path / "mine").write_text("Host a\nProxyJump me@jump\n")
    file = data(ssh_args="-F mine", port=2222)["ssh_config_file"]
    command = shlex.split(SSHConfig.from_path(file).lookup("a")["proxycommand"])
    assert command == ["ssh", "-F", f"{tmp_path}/mine", "-W", "[a]:2222", "ssh://me@jump"]


def test_text_from_an_ini_file_gets_the_type_of_its_setting():
    given = {"ort_require_gpu": "no", "ort_keep": "3", "ort_check": "true", "ort_version": "1.20"}
    given |= {"ort_python": 3.1, "ort_stacks": '{"web": {"ort_c_api": true}}', "other": "1"}
    (stack,) = parse_settings(pyinfra_host("a", given, {})[1]).stacks
    assert (stack.name, stack.require_gpu, stack.keep, stack.check.command) == (
        "web",
        False,
        3,
        "true",
    )
    assert (str(stack.version.named), str(stack.python.named), stack.c_api) == (
        "1.20",
        "3.10",
        True,
    )


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"connection": "winrm"}, "ansible_connection is winrm"),
        ({"become": True, "become_method": "pbrun"}, "ansible_become_method is pbrun"),
        ({"become": True, "become_exe": "sudo su -"}, "pyinfra runs only sudo"),
        ({"become": True, "sudo_flags": "-g web"}, "ansible_become_flags has -g"),
        ({"ssh_executable": "tsh"}, "ansible_ssh_executable is tsh"),
        ({"private_key": "text"}, "use ansible_private_key_file"),
        ({"ssh_pkcs11_provider": "/a.so"}, "PKCS11Provider"),
        ({"ssh_args": "-o RevokedHostKeys=/a"}, "RevokedHostKeys"),
        ({"ssh_args": "-c chacha20-poly1305@openssh.com"}, "ciphers allows none of"),
        ({"ssh_args": "-o StrictHostKeyCheckng=yes"}, "Bad configuration option"),
        ({"port": "ssh"}, "not a number"),
        ({"ssh_args": "-o 'open"}, "No closing quotation"),
    ],
)
def test_a_host_that_cannot_be_reached_as_ansible_would_is_refused(variables, said):
    with pytest.raises(InventoryError, match=f"Host a .*{said}"):
        data(**variables)


def test_what_ansible_would_pass_over_in_silence_is_named():
    with pytest.raises(InventoryError, match="byte-order mark"):
        pyinfra_host("\ufeffa", {}, {})
    with pytest.raises(InventoryError, match="ORT_VERSION must be written in lower case"):
        pyinfra_host("a", {"ORT_VERSION": "1.26"}, {})


def test_a_missing_file_or_a_missing_ansible_is_named(tmp_path, monkeypatch):
    with pytest.raises(InventoryError, match=r"There is no hosts\.ini"):
        from_ansible("hosts.ini")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
    with pytest.raises(InventoryError, match="pip install ansible-core"):
        from_ansible("a,b")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[gpu\na\n", "hosts.ini"),
        ("[gpu]\n", "finds no host"),
        ("a ansible_user='{{ nobody }}'\n", "'nobody' is undefined"),
        ("[gpu]\na\nb\n[gpu:vars]\nansible_connection=local\n", "a and b are all this machine"),
    ],
)
def test_an_inventory_that_cannot_be_used_says_why(tmp_path, text, said):
    (tmp_path / "hosts.ini").write_text(text)
    with pytest.raises(InventoryError, match=said):
        from_ansible(tmp_path / "hosts.ini")


def test_groups_keep_their_order_and_a_limit_leaves_hosts_out(tmp_path):
    text = "[windows]\nw ansible_connection=winrm\n[b]\nz\ny\n[_a]\nx\n[gpu:children]\nb\n_a\n"
    (tmp_path / "hosts").write_text(text)
    groups = from_ansible(tmp_path / "hosts", limit="gpu:!y")
    names = {group: "".join(name for name, _ in hosts) for group, hosts in groups.items()}
    assert names == {"ansible_all": "zx", "gpu": "zx", "b": "z", "_a": "x"}


def test_passwords_come_from_the_files_that_ansible_cfg_names(tmp_path):
    (tmp_path / "login").write_text("open sesame\r\n")
    (tmp_path / "become").write_text("#!/bin/sh\necho ' as root'")
    (tmp_path / "become").chmod(0o700)
    files = "connection_password_file = login\nbecome_password_file = become"
    (tmp_path / "ansible.cfg").write_text(f"[defaults]\n{files}")
    (tmp_path / "with-passwords.ini").write_text("a ansible_become=true")
    ((_, found),) = from_ansible(str(tmp_path / "with-passwords.ini"))["ansible_all"]
    assert (found["ssh_password"], found["_sudo_password"]) == ("open sesame", " as root")
