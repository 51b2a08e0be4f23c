"""A stored ZIP64 whose members are aligned.

`zipfile` would take a third of a large save for its CRC-32, and most of a small load for parsing.
"""

import os
import struct
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

from zlib_ng.zlib_ng import crc32

ALIGNMENT = 64
ZIP64_FIELD, PADDING_FIELD = 1, 0xD935
ELSEWHERE = 0xFFFFFFFF  # stands for a value that is in a ZIP64 field
VERSION, UTF8_NAMES, FIRST_DATE, FILE_MODE = 45, 0x800, 0x21, 0o100644 << 16
UNIX = 3 << 8

# Version, flags, method, time, date, CRC, two sizes, and the lengths of the name and the fields.
_DESCRIPTION = "5H3I2H"
LOCAL_HEADER = struct.Struct(f"<4s{_DESCRIPTION}")
DIRECTORY_ENTRY = struct.Struct(f"<4sH{_DESCRIPTION}3H2I")
END64, LOCATOR, END = map(struct.Struct, ("<4sQ2H2I4Q", "<4sIQI", "<4s4H2IH"))
FIELD = struct.Struct("<2H")
CRC_OFFSET = 14


class Member(NamedTuple):
    header_offset: int
    size: int
    crc: int

    def start(self, file: BinaryIO) -> int:
        """Where its contents are. The file is left there."""
        file.seek(self.header_offset)
        signature, *_, name_length, fields_length = LOCAL_HEADER.unpack(
            file.read(LOCAL_HEADER.size)
        )
        if signature != b"PK\3\4":
            raise ValueError("a member is not where the directory says")
        return file.seek(name_length + fields_length, os.SEEK_CUR)

    def read(self, file: BinaryIO) -> bytes:
        self.start(file)
        if crc32(contents := file.read(self.size)) != self.crc:
            raise ValueError("a member fails its CRC")
        return contents


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._entries: list[bytes] = []

    def add(self, name: str, size: int, chunks: Iterable[bytes | memoryview]) -> None:
        file, encoded, offset, crc = self._file, name.encode(), self._file.tell(), 0
        sizes = _zip64_field(size, size)
        padding = -(offset + LOCAL_HEADER.size + len(encoded) + FIELD.size + len(sizes)) % ALIGNMENT
        fields = FIELD.pack(PADDING_FIELD, padding) + bytes(padding) + sizes
        file.write(LOCAL_HEADER.pack(b"PK\3\4", *_describe(0, encoded, fields)) + encoded + fields)
        for chunk in chunks:
            crc = crc32(chunk, crc)
            file.write(chunk)
        file.seek(offset + CRC_OFFSET)
        file.write(crc.to_bytes(4, "little"))
        file.seek(0, os.SEEK_END)

        fields = _zip64_field(size, size, offset)
        entry = UNIX | VERSION, *_describe(crc, encoded, fields), 0, 0, 0, FILE_MODE, ELSEWHERE
        self._entries.append(DIRECTORY_ENTRY.pack(b"PK\1\2", *entry) + encoded + fields)

    def finish(self) -> None:
        directory, offset, count = b"".join(self._entries), self._file.tell(), len(self._entries)
        where = count, count, len(directory), offset
        self._file.write(
            directory
            + END64.pack(b"PK\6\6", END64.size - 12, UNIX | VERSION, VERSION, 0, 0, *where)
            + LOCATOR.pack(b"PK\6\7", 0, offset + len(directory), 1)
            + END.pack(b"PK\5\6", 0, 0, 0xFFFF, 0xFFFF, ELSEWHERE, ELSEWHERE, 0)
        )


def _zip64_field(*values: int) -> bytes:
    return struct.pack(f"<2H{len(values)}Q", ZIP64_FIELD, 8 * len(values), *values)


def _describe(crc: int, name: bytes, fields: bytes) -> tuple[int, ...]:
    return VERSION, UTF8_NAMES, 0, 0, FIRST_DATE, crc, ELSEWHERE, ELSEWHERE, len(name), len(fields)


def read_directory(file: BinaryIO) -> dict[str, Member]:
    """The members, which together are no larger than the file."""
    file_size = file.seek(0, os.SEEK_END)
    file.seek(max(0, file_size - END64.size - LOCATOR.size - END.size))
    end = file.read()
    if not end[-END.size :].startswith(b"PK\5\6"):
        raise ValueError("it does not end as a ZIP file does")
    length, offset = END.unpack(end[-END.size :])[-3:-1]
    if end.startswith(b"PK\6\6"):
        length, offset = END64.unpack_from(end)[-2:]
    if offset + length > file_size:
        raise ValueError("the directory is outside the file")
    file.seek(offset)
    directory, at, members = file.read(length), 0, {}
    while at < length:
        entry = DIRECTORY_ENTRY.unpack_from(directory, at)
        if entry[0] != b"PK\1\2" or entry[4] != 0:
            raise ValueError("a member is compressed, or its entry is damaged")
        crc, packed_size, size, name_length, fields_length, comment_length = entry[7:13]
        fields_at = at + DIRECTORY_ENTRY.size + name_length
        at = fields_at + fields_length + comment_length
        size, _, header_offset = _widened(directory[fields_at:at], size, packed_size, entry[-1])
        name = directory[fields_at - name_length : fields_at].decode()
        members[name] = Member(header_offset, size, crc)
    if sum([member.size for member in members.values()]) > file_size:
        raise ValueError("the members are larger than the file")
    return members


def _widened(fields: bytes, *values: int) -> Iterable[int]:
    if not (n_wide := values.count(ELSEWHERE)):
        return values
    at = 0
    while (field := FIELD.unpack_from(fields, at))[0] != ZIP64_FIELD:
        at += FIELD.size + field[1]
    wide = iter(struct.unpack_from(f"<{n_wide}Q", fields, at + FIELD.size))
    return [next(wide) if value == ELSEWHERE else value for value in values]
