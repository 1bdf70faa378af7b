"""What pyelftools, a reader that is not ours, makes of an ELF file."""

from types import SimpleNamespace

from elftools.elf.elffile import ELFFile
from packaging.version import Version

from pyinfra_ort_gpu.onhost.checks import elf


def by_pyelftools(path):
    with open(path, "rb") as stream:
        file = ELFFile(stream)
        needed = file.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
        versions = file.get_section_by_name(".gnu.version_r").iter_versions()
        names = [entry.name for _, entries in versions for entry in entries]
        return SimpleNamespace(
            machine=file["e_machine"].removeprefix("EM_").lower(),
            needed=tuple(tag.needed for tag in needed),
            glibc=max(Version(name.removeprefix("GLIBC_")) for name in names),
        )


def read_elf(path):
    """Our reading, with versions as objects."""
    found = elf.read_elf(str(path))
    glibc, glibcxx = (Version(v) if v != "0" else None for v in (found.glibc, found.glibcxx))
    return found._replace(glibc=glibc, glibcxx=glibcxx)


def gpu_code(path):
    found = elf.read_elf(str(path))
    return found.sass, found.ptx
