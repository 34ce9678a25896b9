"""Joins ELF object files into one, as `ld -r` would, so that exporting needs no linker.

Only the positions and symbols of relocations change, never their meaning, so this holds for any
64-bit little-endian architecture.
"""

import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")  # position, type, symbol, addend

_PROGBITS, _SYMTAB, _STRTAB, _RELA, _NOBITS = 1, 2, 3, 4, 8
_WRITE, _ALLOC, _EXECUTE, _INFO_LINK = 1, 2, 4, 0x40
_NO_TYPE, _SECTION_TYPE = 0, 3
_GLOBAL = 0x10
# The joined file's first sections, which are numbered from 1.
_KINDS = {
    ".text": (_PROGBITS, _ALLOC | _EXECUTE),
    ".rodata": (_PROGBITS, _ALLOC),
    ".data": (_PROGBITS, _ALLOC | _WRITE),
    ".bss": (_NOBITS, _ALLOC | _WRITE),
}


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int = 0
    info: int = 0
    alignment: int = 1
    entry_size: int = 0


@dataclass(slots=True, eq=False)
class _Symbol:
    """It is undefined while its `section` is 0."""

    name: str
    type: int = _NO_TYPE
    section: int = 0
    value: int = 0
    size: int = 0


@dataclass(slots=True)
class _Joined:
    number: int
    content: bytearray = field(default_factory=bytearray)
    alignment: int = 1
    relocations: list[tuple[int, int, _Symbol, int]] = field(default_factory=list)


def join(objects: Sequence[tuple[bytes, Mapping[str, str]]], exports: Collection[str]) -> bytes:
    """Each object comes with new names for some of its global symbols. The objects see each
    other's globals, and the result defines only `exports`."""
    joined = {kind: _Joined(number) for number, kind in enumerate(_KINDS.values(), 1)}
    local: list[_Symbol] = []
    shared: dict[str, _Symbol] = {}
    for content, renames in objects:
        sections = list(_sections(content))
        starts = {}
        for number, section in enumerate(sections):
            if section.flags & _ALLOC:
                kind = section.type, section.flags & (_ALLOC | _WRITE | _EXECUTE)
                starts[number] = joined[kind], _append(joined[kind], content, section)

        symbols = []
        for name, info, home, value, size in _symbols(content, sections):
            if is_global := info >= _GLOBAL:
                name = renames.get(name, name)
            symbol = shared.setdefault(name, _Symbol(name)) if is_global else _Symbol(name)
            if home in starts:
                assert not symbol.section, f"{name} is defined twice"
                into, start = starts[home]
                symbol.type = _NO_TYPE if info == _SECTION_TYPE else info % _GLOBAL
                symbol.section, symbol.value, symbol.size = into.number, start + value, size
                local += [symbol] * (not is_global or name not in exports)
            symbols.append(symbol)

        for section in sections:
            if section.type == _RELA and section.info in starts:
                into, start = starts[section.info]
                into.relocations += (
                    (start + position, how, symbols[number], addend)
                    for position, how, number, addend in _entries(content, section, _RELOCATION)
                )
    visible = [each for each in shared.values() if each.name in exports or not each.section]
    return _write(objects[0][0], list(joined.values()), local, visible)


def _sections(content: bytes) -> Iterator[_Section]:
    header = _HEADER.unpack_from(content)
    start, count = header[6], header[12]
    for number in range(count):
        yield _Section(*_SECTION.unpack_from(content, start + number * _SECTION.size))


def _entries(content: bytes, section: _Section, entry: struct.Struct) -> Iterator[tuple[int, ...]]:
    return entry.iter_unpack(content[section.offset : section.offset + section.size])


def _symbols(
    content: bytes, sections: Sequence[_Section]
) -> Iterator[tuple[str, int, int, int, int]]:
    [table] = (section for section in sections if section.type == _SYMTAB)
    for name, info, _, home, value, size in _entries(content, table, _SYMBOL):
        start = sections[table.link].offset + name
        yield content[start : content.index(0, start)].decode(), info, home, value, size


def _append(into: _Joined, content: bytes, section: _Section) -> int:
    into.alignment = max(into.alignment, section.alignment)
    into.content += bytes(-len(into.content) % max(section.alignment, 1))
    start, end = len(into.content), section.offset + section.size
    empty = section.type == _NOBITS
    into.content += bytes(section.size) if empty else content[section.offset : end]
    return start


def _write(
    like: bytes, joined: Sequence[_Joined], local: Sequence[_Symbol], visible: Sequence[_Symbol]
) -> bytes:
    file, strings, table = bytearray(_HEADER.size), bytearray(1), bytearray(_SYMBOL.size)
    sections = [_Section(0, 0, 0, 0, 0, 0, alignment=0)]

    def string(text: str) -> int:
        start = len(strings)
        strings.extend(text.encode() + b"\0")
        return start

    def add(name: str, type: int, flags: int, content: bytes | bytearray, **fields: int) -> None:
        at = string(name)  # The string table holds its own name.
        file.extend(bytes(-len(file) % fields.get("alignment", 1)))
        sections.append(_Section(at, type, flags, 0, len(file), len(content), **fields))
        file.extend(b"" if type == _NOBITS else content)

    numbers = {symbol: number for number, symbol in enumerate((*local, *visible), 1)}
    for symbol, number in numbers.items():
        info = symbol.type + _GLOBAL * (number > len(local))
        place = symbol.section, symbol.value, symbol.size
        table += _SYMBOL.pack(string(symbol.name), info, 0, *place)

    for (name, kind), each in zip(_KINDS.items(), joined, strict=True):
        add(name, *kind, each.content, alignment=each.alignment)
    table_at = len(sections) + sum(bool(each.relocations) for each in joined)
    for name, each in zip(_KINDS, joined, strict=True):
        if each.relocations:
            packed = b"".join(
                _RELOCATION.pack(position, how, numbers[symbol], addend)
                for position, how, symbol, addend in each.relocations
            )
            links = {"link": table_at, "info": each.number, "entry_size": _RELOCATION.size}
            add(f".rela{name}", _RELA, _INFO_LINK, packed, alignment=8, **links)
    links = {"link": table_at + 2, "info": len(local) + 1, "entry_size": _SYMBOL.size}
    add(".symtab", _SYMTAB, 0, table, alignment=8, **links)
    add(".note.GNU-stack", _PROGBITS, 0, b"")  # Without it, linkers make the stack executable.
    add(".strtab", _STRTAB, 0, strings)

    file.extend(bytes(-len(file) % 8))
    header = list(_HEADER.unpack_from(like))
    header[6], header[12], header[13] = len(file), len(sections), len(sections) - 1
    _HEADER.pack_into(file, 0, *header)
    return bytes(file) + b"".join(_SECTION.pack(*section) for section in sections)
