"""A login that works with plain pyinfra works here. For one that does not, the finding says why."""

import json
import random

import pytest

from tests.lab.stacks import STAGING, deploy, findings, manifest, serves, statuses, succeeded

PASSWORD = "pa ss'\"<$wörd"
# A line like base64, Latin-1, and no final newline: on both streams, before and after.
NOISE = rf"""noise() {{ echo {"=" * 76}; echo {"A" * 76}; printf 'caf\351\n%s' 0123; }}
noise; noise >&2; trap 'noise; noise >&2' EXIT
"""
# Each user's shell, and its start-up file.
USERS = {
    "noisy": ("bash", ".bashrc", NOISE),
    "asking": ("bash", ".bashrc", "read -r answer"),
    "greedy": ("bash", ".bashrc", "cat >/dev/null"),
    "tcsh": ("tcsh", ".cshrc", "echo -n hello"),
    "zsh": ("zsh", ".zshenv", "printf hello"),
    "fish": ("fish", ".config/fish/config.fish", "printf hello"),
    "guarded": ("bash", ".bashrc", NOISE),
    "careful": ("sh", ".profile", ""),
    "barred": ("nologin", ".profile", ""),
}
SUDOERS = """
%users ALL=(ALL) NOPASSWD:ALL
careful ALL=(ALL) PASSWD:ALL
Defaults:guarded,careful requiretty
"""
SUDO = {"_sudo": True}
# The user who logs in, further host data, and whether that leads to root.
WORKING = {
    "noisy-root": ("root", {}, True),
    "noisy": ("noisy", {}, False),
    "asking": ("asking", SUDO, True),
    "tcsh": ("tcsh", SUDO, True),
    "tcsh-bare": ("tcsh", {"_shell_executable": None}, False),
    "zsh": ("zsh", SUDO, True),
    "fish": ("fish", SUDO, True),
    "sudo-login": ("tcsh", SUDO | {"_use_sudo_login": True, "_env": {"A": "b c"}}, True),
    "sudo-login-fish": ("zsh", SUDO | {"_use_sudo_login": True, "_sudo_user": "fish"}, False),
    "su-tcsh": ("root", {"_su_user": "tcsh"}, False),
    "su-login": ("deploy", SUDO | {"_su_user": "root", "_use_su_login": True}, True),
    "su-password": ("plain", {"_su_user": "root", "_su_password": PASSWORD}, True),
    "terminal": ("guarded", SUDO | {"_get_pty": True}, True),
    "terminal-password": ("careful", SUDO | {"_get_pty": True, "_sudo_password": PASSWORD}, True),
}
# The same for logins that cannot work, with the code and the cause that must be named.
REFUSED = {
    "no-terminal": ("guarded", SUDO, "permission-denied", "_get_pty"),
    "no-such-user": ("root", {"_su_user": "nemo"}, "permission-denied", "nemo does not exist"),
    "greedy": ("greedy", {}, "unreachable", "read the input"),
    "barred": ("barred", {}, "unreachable", "account is currently not available"),
}


@pytest.fixture(scope="module")
def host(lab, stack_image):
    with lab.scope():
        host = lab.start("logins", image=stack_image, layered=True)
        host.run("""set -e; cd /tmp; apt-get update
            apt-get download tcsh zsh zsh-common fish fish-common libpcre2-32-0
            for deb in *.deb; do
                dpkg-deb --fsys-tarfile $deb | tar -xC / --keep-directory-symlink --exclude '*.fish'
            done""")
        for user, (shell, file, text) in USERS.items():
            host.run(f"useradd -m -p '*' -G users -s $(command -v {shell}) {user}")
            host.write(f"/home/{user}/{file}", f"{text}\n", user=user)
        host.write("/etc/sudoers.d/logins", SUDOERS, 0o440)
        host.write("/root/.bashrc", NOISE)
        host.write("/root/passwords", f"root:{PASSWORD}\ncareful:{PASSWORD}\n")
        host.run("chpasswd </root/passwords")
        yield host


def inventory(host, folder, logins, **more):
    """One host under many names, each with its own login."""
    rows = [(name, host.data(user) | STAGING | own | more) for name, (user, own, *_) in logins]
    (folder / "logins.py").write_text(f"hosts = {rows!r}\n")
    return folder / "logins.py"


def test_every_login_is_surveyed_as_the_user_that_it_leads_to(lab, host, tmp_path):
    logins = inventory(host, tmp_path, WORKING.items())
    result = succeeded(lab.pyinfra(logins, "--json", "fact", "facts.GpuHost"))
    (surveys,) = json.loads(result.stdout).values()
    assert {name: surveys[name]["root"] for name in WORKING} == {
        name: root for name, (_, _, root) in WORKING.items()
    }
    assert "Traceback" not in result.output


def test_every_login_verifies_and_a_refusal_names_its_cause(lab, host, tmp_path):
    logins = inventory(host, tmp_path, (WORKING | REFUSED).items(), ort_prefix="/opt/ort-gpu")
    result = lab.pyinfra(logins, "-vvv", "deploys/verify.py")
    passed = {name for (name, _), status in statuses(result).items() if status == "staged"}
    assert passed == set(WORKING), result.output
    for name, (_, _, code, cause) in REFUSED.items():
        told = result.stderr.partition(f"[{name}] error [{code}]")[2].partition("] error")[0]
        assert cause in told, result.output
    assert "Traceback" not in result.output
    assert PASSWORD not in result.output


def test_a_large_file_is_sent_through_every_login(lab, host, tmp_path):
    data = random.Random(0).randbytes(5 << 20)
    (tmp_path / "large").write_bytes(data)
    (tmp_path / "send.py").write_text(f"""
from pathlib import Path
from pyinfra_ort_gpu.fleet.engine import Connection
from pyinfra_ort_gpu.model.stack import Artifact
from pyinfra_ort_gpu.remote import agent, connection, pull, ship
from pyinfra_ort_gpu.support.local import sha256_file

path, remote = Path({str(tmp_path / "large")!r}), Connection.current()
settings = remote.settings({{"ort_prefix": "/var/tmp/" + remote.name}})
on_host = agent.Agent(remote, connection.survey(remote, settings), settings)
file = Artifact("large", "1", "large", sha256_file(path), {len(data)}, path.as_uri())
(sent,) = ship.ship(on_host, [file]).values()
if remote.name in ("terminal", "noisy-root"):
    assert pull.pull(on_host, sent, file.sha256, file.size).read_bytes() == path.read_bytes()
""")
    succeeded(lab.pyinfra(inventory(host, tmp_path, WORKING.items()), tmp_path / "send.py"))
    for name in WORKING:
        assert (
            host.read_bytes(host.run(f"echo /var/tmp/{name}/.ort-gpu/*/*/large").stdout[:-1])
            == data
        )


def test_a_python_without_its_whole_library_is_named(lab, stack_image):
    lacking = {"no-json": "json", "no-shutil": "shutil.py", "no-ctypes": "lib-dynload/_ctypes.*"}
    hosts = [lab.start(name, image=stack_image, layered=True) for name in (*lacking, "minimal")]
    for each, files in zip(hosts, lacking.values(), strict=False):
        each.run(f"rm -r /usr/lib/python3.11/{files}")
    hosts[-1].run("dpkg --purge --force-depends python3 python3.11 libpython3.11-stdlib")
    result = deploy(lab, hosts, job="verify")
    assert findings(result).count("python-unavailable") == 4, result.output
    for cause in ("'json'", "'shutil'", "'_ctypes'", "python3-minimal"):
        assert cause in result.output


def test_root_completes_a_minimal_python_and_the_stack_stays(lab, serving):
    serving.run("apt-get purge -y libpython3.11-stdlib")
    result = succeeded(deploy(lab, serving))
    assert "installed python3" in result.output
    assert (serves(serving), manifest(serving)["generation"]) == ("1.26.0", 1)


def test_a_sudo_password_works_where_tmp_is_noexec(lab, serving):
    serving.run("useradd -m -p '*' careful")
    serving.write("/etc/sudoers.d/careful", "careful ALL=(ALL) ALL\n", 0o440)
    serving.run("echo careful:secret | chpasswd; mount -t tmpfs -o noexec tmp /tmp")
    login = {serving: serving.data("careful") | SUDO | {"_sudo_password": "secret"}}
    assert statuses(succeeded(deploy(lab, login, job="verify"))) == {("host", "default"): "staged"}
    assert serving.run("find /tmp /home -name 'pyinfra-*'").stdout == ""
