"""The ELF reader, held against pyelftools."""

import struct
import subprocess

import pytest

from pyinfra_ort_gpu.onhost.checks import elf
from tests.binaries import by_pyelftools, gpu_code
from tests.programs import program


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    targets = [(2, 75, 0), (2, 90, 1 << 20), (2, 100, 1 << 21), (1, 90, 0)]
    entries = b"".join(struct.pack("<H2xIQ12xI8xQ16x", k, 64, 0, t, f) for k, t, f in targets)
    code = (struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries + bytes(8)) * 2
    source = (
        f'__attribute__((section(".nv_fatbin"))) const char code[] = {{{str([*code])[1:-1]}}};\n'
        "int puts(const char *); int say(void) { return puts(code); }"
    )
    path = tmp_path_factory.mktemp("elf") / "libx.so.1.2"
    flags = "-Wl,-soname,libx.so.1,-z,execstack,--disable-new-dtags,-rpath,$ORIGIN/a:/opt/b"
    command = [program("cc"), "-w", "-shared", "-fPIC", flags, "-o", path, "-xc", "-"]
    subprocess.run(command, input=source.encode(), check=True)
    return path


def test_it_agrees_with_pyelftools(library):
    ours, theirs = elf.read(str(library), fully=True), by_pyelftools(library)
    assert (ours["machine"], ours["soname"]) == (theirs.machine, "libx.so.1")
    assert tuple(ours["needed"]) == theirs.needed == ("libc.so.6",)
    assert (ours["glibc"], ours["exec_stack"]) == (str(theirs.glibc), True)
    assert (ours["rpath"], ours["runpath"]) == ([f"{library.parent}/a", "/opt/b"], [])
    assert (tuple(ours["sass"]), tuple(ours["ptx"])) == gpu_code(library)
    assert ours["sass"] == ["75", "90a", "100f"]


@pytest.mark.parametrize("length", [0, 3, 64, 5000, -1, -40])
def test_a_file_that_is_cut_short_is_damaged(library, tmp_path, length):
    path = tmp_path / "libx.so.1"
    path.write_bytes(library.read_bytes()[:length])
    assert elf.read(str(path), fully=True) == {"real": str(path)}
