"""Writes shared libraries that hold no code, since a host need not have a compiler."""

import mmap
import os
import struct
from typing import List, Sequence

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_ENTRY = struct.Struct("<qQ")

_SHT_PROGBITS, _SHT_STRTAB, _SHT_HASH, _SHT_DYNAMIC, _SHT_DYNSYM = 1, 3, 5, 6, 11
_DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT = 1, 4, 5, 6, 10, 11
_DT_SONAME, _DT_RPATH = 14, 15
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_GLOBAL_FUNCTION = 0x12
_READ_WRITE = 6
_LARGEST_PAGE = 1 << 16
_SECTION_NAMES = (".dynsym", ".dynamic", ".hash", ".text", ".dynstr")
_DYNSYM, _TEXT, _DYNSTR = 1, 4, 5  # their numbers; section 0 is always empty


def exported_functions(path: str) -> List[str]:
    """List the functions that a 64-bit library exports."""
    names = []
    with open(path, "rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as data:
        header = _HEADER.unpack_from(data)
        start, count = header[6], header[12]
        sections = [_SECTION.unpack_from(data, start + n * _SECTION.size) for n in range(count)]
        for _, kind, _, _, offset, size, link, _, _, _ in sections:
            if kind != _SHT_DYNSYM:
                continue
            strings = sections[link][4]
            for name, info, _, section, _, _ in _SYMBOL.iter_unpack(data[offset : offset + size]):
                if info == _GLOBAL_FUNCTION and section:
                    end = data.find(b"\0", strings + name)
                    names.append(data[strings + name : end].decode())
    return sorted(names)


def library(
    like: str,
    soname: str = "",
    functions: Sequence[str] = (),
    needed: Sequence[str] = (),
    rpath: str = "",
) -> bytes:
    """Return a library for the same machine as the file `like`.

    Its `functions` satisfy a linker, and must never be called. Loading it loads the `needed`
    libraries, which are looked for in `rpath` first.
    """
    strings = bytearray(1)

    def string(text: str) -> int:
        offset = len(strings)
        strings.extend(os.fsencode(text) + b"\0")
        return offset

    entries = [(_DT_NEEDED, string(name)) for name in needed]
    entries += [(_DT_SONAME, string(soname))] if soname else []
    entries += [(_DT_RPATH, string(rpath))] if rpath else []
    function_names = [string(name) for name in functions]
    section_names = [string(name) for name in _SECTION_NAMES]

    # The hash table has one empty bucket, so the loader finds none of the functions.
    symbol_count = len(functions) + 1
    table = struct.pack("<II", 1, symbol_count) + bytes(4 + 4 * symbol_count)
    table += bytes(-len(table) % 8)
    text = bytes(8 * symbol_count)

    # The parts follow each other, and each is loaded at the address that is its offset.
    symbols_at = _HEADER.size + 3 * _SEGMENT.size
    dynamic_at = symbols_at + symbol_count * _SYMBOL.size
    table_at = dynamic_at + (len(entries) + 6) * _ENTRY.size
    text_at = table_at + len(table)
    strings_at = text_at + len(text)
    strings.extend(bytes(-len(strings) % 8))
    end = strings_at + len(strings)

    symbols = bytes(_SYMBOL.size)
    for number, name in enumerate(function_names):
        symbols += _SYMBOL.pack(name, _GLOBAL_FUNCTION, 0, _TEXT, text_at + 8 * number, 8)
    entries += [(_DT_HASH, table_at), (_DT_STRTAB, strings_at), (_DT_SYMTAB, symbols_at)]
    entries += [(_DT_STRSZ, len(strings)), (_DT_SYMENT, _SYMBOL.size), (0, 0)]
    dynamic = b"".join(_ENTRY.pack(*entry) for entry in entries)

    # Each section's type, flags, place, size, linked section, info, alignment and entry size.
    described = (
        (_SHT_DYNSYM, 2, symbols_at, len(symbols), _DYNSTR, 1, 8, _SYMBOL.size),
        (_SHT_DYNAMIC, 3, dynamic_at, len(dynamic), _DYNSTR, 0, 8, _ENTRY.size),
        (_SHT_HASH, 2, table_at, len(table), _DYNSYM, 0, 8, 4),
        (_SHT_PROGBITS, 6, text_at, len(text), 0, 0, 8, 0),
        (_SHT_STRTAB, 2, strings_at, len(strings), 0, 0, 1, 0),
    )
    sections = bytes(_SECTION.size)
    for name, (kind, flags, place, *rest) in zip(section_names, described):
        sections += _SECTION.pack(name, kind, flags, place, place, *rest)
    start = _header(like, end) + _segments(end, dynamic_at, len(dynamic))
    return start + symbols + dynamic + table + text + bytes(strings) + sections


def _header(like: str, sections_at: int) -> bytes:
    """Return the file's header. Its identity, type, machine and flags are those of `like`."""
    with open(like, "rb") as stream:
        model = _HEADER.unpack(stream.read(_HEADER.size))
    tables = (_SEGMENT.size, 3, _SECTION.size, len(_SECTION_NAMES) + 1, _DYNSTR)
    return _HEADER.pack(*model[:4], 0, _HEADER.size, sections_at, model[7], _HEADER.size, *tables)


def _segments(size: int, dynamic_at: int, dynamic_size: int) -> bytes:
    """Return the program headers. Without the last, the loader would make the stack executable."""
    dynamic = (dynamic_at, dynamic_at, dynamic_at, dynamic_size, dynamic_size)
    return (
        _SEGMENT.pack(_PT_LOAD, _READ_WRITE, 0, 0, 0, size, size, _LARGEST_PAGE)
        + _SEGMENT.pack(_PT_DYNAMIC, _READ_WRITE, *dynamic, 8)
        + _SEGMENT.pack(_PT_GNU_STACK, _READ_WRITE, 0, 0, 0, 0, 0, 16)
    )
