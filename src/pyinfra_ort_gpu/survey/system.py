"""Parsers of a host's distribution, Jetson board, C library, user and Pythons."""

import re
from dataclasses import replace

from packaging.version import Version

from ..model.host import DeviceFile, Jetson, Os, Python
from ..onhost.checks.sections import Sections
from ..support.versions import find_version

# For containers, which hide the device tree but are often given the model's name.
_SOC_BY_MODEL = {
    "Thor": "tegra264",
    "Orin": "tegra234",
    "Xavier": "tegra194",
    "TX2": "tegra186",
    "quill": "tegra186",
    "Nano": "tegra210",
    "TX1": "tegra210",
}


def parse_os_release(text: str) -> Os:
    """Parse the format of https://www.freedesktop.org/software/systemd/man/os-release.html."""
    values = {
        key: value.strip().strip("\"'") for key, value in re.findall(r"^(\w+)=(.*)$", text, re.M)
    }
    # The first images of Amazon Linux 2023 name no release, so they count as 2023.0.
    amazon = re.match(r"Amazon Linux 2023([.\d]*)", values.get("PRETTY_NAME", ""))
    return Os(
        id=values.get("ID", "linux"),
        version=values.get("VERSION_ID", ""),
        like=tuple(values.get("ID_LIKE", "").split()),
        codename=values.get("UBUNTU_CODENAME")
        or values.get("DEBIAN_CODENAME")
        # Debian testing has the next release's name, and no number.
        or (values.get("VERSION_CODENAME", "") if "VERSION_ID" in values else ""),
        release="2023" + (amazon[1] or ".0") if amazon else "",
    )


def parse_glibc(text: str) -> Version | None:
    """Return the version in the output of `getconf` or `ldd`, or None for another C library.

    >>> str(parse_glibc("glibc 2.36"))
    '2.36'
    """
    first = text.partition("\n")[0]
    return find_version(first.split()[-1]) if re.search(r"glibc|gnu libc", first, re.I) else None


def parse_id(text: str) -> tuple[str, tuple[str, ...]]:
    """Return the user's name and groups from the output of `id`.

    >>> parse_id("uid=1000(ada) gid=1000(ada) groups=1000(ada),44(video)")
    ('ada', ('ada', 'video'))
    """
    user = re.search(r"uid=(\d+)(?:\((.*?)\))?", text)
    groups = re.findall(r"\((.*?)\)", text.partition("groups=")[2])
    return (user[2] or user[1]) if user else "", tuple(groups)


def parse_l4t(text: str) -> Version | None:
    """Return the release in /etc/nv_tegra_release: "# R36 (release), REVISION: 4.3" is 36.4.3."""
    match = re.search(r"R(\d+) \(release\), REVISION: (\d+(?:\.\d+)*)", text)
    return Version(f"{match[1]}.{match[2]}") if match else None


def parse_jetson(sections: Sections) -> Jetson | None:
    """Return the host's Jetson board, or None if it is not a Jetson."""
    l4t = parse_l4t(sections.text("tegra")) or find_version(sections.text("l4t-core"))
    if not l4t:
        return None
    model = sections.text("board-model").strip("\0")
    named = f"{model} {sections.text('smi')}"
    socs = re.findall(r"nvidia,(tegra\w+)", sections.text("board-compatible"))
    socs = socs or [soc for word, soc in _SOC_BY_MODEL.items() if word in named][:1]
    return Jetson(l4t, socs[-1] if socs else None, model)


def closed_devices(text: str, user: str, groups: tuple[str, ...]) -> tuple[DeviceFile, ...]:
    """Return the device files that a user may not open, from lines of `stat -c '%A %U %G %n'`.

    >>> closed_devices("crw-rw---- root video /dev/nvmap", "ada", ("ada",))
    (DeviceFile(path='/dev/nvmap', group='video'),)
    >>> closed_devices("crw-rw-rw- root video /dev/nvmap", "ada", ("ada",))
    ()
    """
    closed = []
    for mode, owner, group, path in re.findall(r"^\S(\S{9}) (\S+) (\S+) (/.*)$", text, re.M):
        if user == owner:
            rights = mode[:2]
        elif group in groups:
            rights = mode[3:5]
        else:
            rights = mode[6:8]
        if user != "root" and rights != "rw":
            closed.append(DeviceFile(path, group))
    return tuple(closed)


def has_numpy_1(sections: Sections) -> bool:
    """Say whether the distribution's own NumPy is a 1.x release."""
    return "/numpy-1." in sections.text("system-numpy")


def in_container(sections: Sections) -> bool:
    """Say whether the host is a container, by its marker files and the cgroup of process 1."""
    runtimes = re.search(r"docker|kubepods|containerd|libpod|lxc", sections.text("cgroup"))
    # systemd counts WSL as a container, but the host is a whole machine there.
    marks = set(sections.lines("container"))
    if "microsoft" in sections.text("uname").lower():
        marks.discard("/run/systemd/container")
    return bool(marks or runtimes)


def read_pythons(sections: Sections) -> tuple[Python, ...]:
    """Return the distribution's interpreters, then the others."""
    default = sections.lines("python-default")
    found = []
    for path in sections.lines("pythons"):
        version = find_version(path)
        if version:
            found.append(Python(version, path, default=path in default))
    for asked, lines in sections.each("python"):
        match = re.fullmatch(r"(3\.\d+) (/.*)", lines[0])
        if match:
            found.append(Python(Version(match[1]), match[2], asked=asked))
    incomplete = sections.lines("no-distutils")
    found = [replace(python, distutils=python.path not in incomplete) for python in found]
    return tuple(dict.fromkeys(found))
