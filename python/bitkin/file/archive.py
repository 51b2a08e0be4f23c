"""The index file: an uncompressed ZIP of checksummed .npy members and a JSON manifest."""

import errno
import io
import json
import math
import os
import re
import struct
import weakref
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import xxhash
from numpy.lib import format as npy

from bitkin._utils.matrices import Array
from bitkin._utils.memory import MappedFile, empty, release_pages
from bitkin._utils.user_code import UserObject
from bitkin.file.atomic import PathLike, replacing, start_writing_out

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 1 << 24
CHUNK_BYTES = 1 << 20  # hashed while still in cache, and short enough for Ctrl-C
ALIGNMENT = 64  # of each member's contents, so that a mapped array starts on a cache line
PADDING_FIELD = 0xD935  # the ZIP extra field for alignment
LOCAL_HEADER_BYTES = (
    30 + 20 + 4
)  # a ZIP header, its ZIP64 field, and the padding field's own header
ARRAY_KINDS = "biufcSUMm"


class CorruptIndexError(ValueError):
    """The file is damaged, cut short, or not a bitkin index.

    Examples
    --------
    >>> import bitkin, pathlib
    >>> _ = pathlib.Path("notes.bitkin").write_text("not an index")
    >>> try:
    ...     bitkin.load("notes.bitkin")
    ... except bitkin.CorruptIndexError:
    ...     print("refused")
    refused
    """


class CannotLoad(ValueError):
    """The file is sound, but this call or this release cannot open it."""


def check_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise CannotLoad(
            f"the index has format version {version}, and this bitkin reads up to "
            f"{FORMAT_VERSION}; upgrade bitkin"
        )


def is_index(path: str) -> bool:
    """By its suffix or its first member, so that a damaged index is still taken for one."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(128)
    first_member = re.match(rb"PK\x03\x04.{26}(?:0-\w*\.npy|manifest\.json)", start, re.DOTALL)
    return path.endswith(".bitkin") or first_member is not None


def _chunks(data: Array) -> Iterator[memoryview]:
    flat = data.reshape(-1).view(np.uint8)
    return (flat[at : at + CHUNK_BYTES].data for at in range(0, len(flat), CHUNK_BYTES))


def write(path: PathLike, state: dict[str, Any]) -> str:
    """Save a tree of dicts, sequences, scalars, arrays and UserObjects. Gives its `fingerprint`."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        writer = _Writer(file, archive)
        tree = writer.pack(state)
        manifest = {
            "format": "bitkin",
            "version": FORMAT_VERSION,
            "xxh3": writer.sums,
            "state": tree,
        }
        if len(text := json.dumps(manifest).encode()) > MAX_MANIFEST_BYTES:
            raise ValueError(f"the settings take over {MAX_MANIFEST_BYTES} bytes as JSON")
        archive.writestr(zipfile.ZipInfo(MANIFEST), text)
    return xxhash.xxh3_128_hexdigest(text)


def fingerprint(path: PathLike) -> str | None:
    """Equal for files of equal contents. None if there is no file, or it holds no manifest."""
    if not os.path.isfile(path):
        return None
    try:
        with zipfile.ZipFile(path) as archive, archive.open(MANIFEST) as manifest:
            return xxhash.xxh3_128_hexdigest(manifest.read(MAX_MANIFEST_BYTES))
    except zipfile.BadZipFile, KeyError, EOFError, RuntimeError, ValueError:
        return None


class _Writer:
    def __init__(self, file: BinaryIO, archive: zipfile.ZipFile) -> None:
        self.file, self.archive = file, archive
        self.sums: dict[str, str] = {}
        self.written: dict[int, tuple[weakref.ref[Array], str]] = {}

    def pack(self, value: Any, label: str = "") -> Any:
        if isinstance(value, np.ndarray):
            known = self.written.get(id(value))
            if known is None or known[0]() is not value:
                name = f"{len(self.sums)}-{label}.npy"
                self._write_member(name, np.asarray(value, order="C"))
                known = self.written[id(value)] = weakref.ref(value), name
            return {"$array": known[1]}
        if isinstance(value, UserObject):
            return {"$foreign": value.name}
        if isinstance(value, dict):
            return {key: self.pack(item, key) for key, item in value.items()}
        if isinstance(value, list | tuple | Iterator):
            return [self.pack(item, label) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    def _write_member(self, name: str, array: Array) -> None:
        if array.dtype.kind not in ARRAY_KINDS:
            raise TypeError(f"{name} holds {array.dtype} values, which an index file cannot")
        header = io.BytesIO()  # NumPy pads it to 64 bytes
        npy.write_array_header_1_0(header, npy.header_data_from_array_1_0(array))
        info, checksum = zipfile.ZipInfo(name), xxhash.xxh3_64()
        padding = -(self.file.tell() + LOCAL_HEADER_BYTES + len(name.encode())) % ALIGNMENT
        info.extra = struct.pack("<2H", PADDING_FIELD, padding) + bytes(padding)
        with self.archive.open(info, "w", force_zip64=True) as member:
            for chunk in header.getbuffer(), *_chunks(array):
                checksum.update(chunk)
                member.write(chunk)
                if len(chunk) == CHUNK_BYTES:
                    start_writing_out(self.file, CHUNK_BYTES)
        self.sums[name] = checksum.hexdigest()


@contextmanager
def reading(path: PathLike, mapped: bool, user_objects: Mapping[str, Any]) -> Iterator[Any]:
    """A file's tree. Whatever goes wrong in using it is put down to damage."""
    with open(os.fspath(path), "rb") as file:
        try:
            yield read(file, mapped, user_objects)
        except CannotLoad, MemoryError, ImportError:
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise  # the disk failed, not the file; EINVAL is a seek to a damaged offset
            message = f"{os.fspath(path)} is damaged or is not a bitkin index: {error}"
            raise CorruptIndexError(message) from error


def read(file: io.BufferedReader, mapped: bool, user_objects: Mapping[str, Any]) -> Any:
    """The verified tree, and its "fingerprint". Damage raises whatever its parser raises."""
    archive = zipfile.ZipFile(file)
    if any(info.compress_type != zipfile.ZIP_STORED for info in archive.infolist()):
        raise ValueError("a member is compressed")
    if sum(info.file_size for info in archive.infolist()) > os.fstat(file.fileno()).st_size:
        raise ValueError("the members are larger than the file")
    if archive.getinfo(MANIFEST).file_size > MAX_MANIFEST_BYTES:
        raise ValueError("the manifest is too large")
    manifest = json.loads(text := archive.read(MANIFEST))
    if manifest["format"] != "bitkin":
        raise ValueError("the manifest is not bitkin's")
    check_version(manifest["version"])
    mapping = MappedFile.of(file.fileno()) if mapped else None
    arrays = {
        name: _read_member(archive, file, mapping, name, checksum)
        for name, checksum in manifest["xxh3"].items()
    }
    for name, array in arrays.items():
        if name.endswith("-vectors.npy"):  # verifying touched every page; searches need only a few
            release_pages(array)
    unused = set(user_objects)

    def unpack(value: Any) -> Any:
        if isinstance(value, list):
            return [unpack(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "$array" in value:
            return arrays[value["$array"]]
        if (name := value.get("$foreign")) is None:
            return {key: unpack(item) for key, item in value.items()}
        if name not in user_objects:
            raise CannotLoad(
                f"the index was saved with your own {name}, and files hold no code; "
                f"hand it back with bitkin.load(path, {name}=...)"
            )
        unused.discard(name)
        return UserObject(name, user_objects[name])

    state = unpack(manifest["state"])
    if unused:
        raise CannotLoad(f"this index takes no argument {unused.pop()!r} at load")
    return state | {"fingerprint": xxhash.xxh3_128_hexdigest(text)}


def _read_member(
    archive: zipfile.ZipFile,
    file: io.BufferedReader,
    mapping: MappedFile | None,
    name: str,
    expected: str,
) -> Array:
    # Opening a member leaves the file at its contents. Reading them through `zipfile` would copy
    # them twice, and could not map them.
    with archive.open(name):
        start, size = file.tell(), archive.getinfo(name).file_size
    if start % ALIGNMENT:
        raise ValueError(f"{name} is not aligned")
    data = np.frombuffer(mapping, np.uint8, size, start) if mapping else empty([size], np.uint8)
    checksum = xxhash.xxh3_64()
    for chunk in _chunks(data):
        if mapping is None and file.readinto(chunk) != len(chunk):
            raise ValueError(f"{name} is cut short")
        checksum.update(chunk)
    if checksum.hexdigest() != expected:
        raise ValueError(f"{name} fails its checksum")

    version = npy.read_magic(header := io.BytesIO(data[:4096].data))
    shape, fortran_order, dtype = npy.read_array_header_1_0(header)
    if version != (1, 0) or fortran_order or dtype.kind not in ARRAY_KINDS:
        raise ValueError(f"{name} has an impossible header")
    values = data[header.tell() :]
    if math.prod(shape) * dtype.itemsize != len(values):
        raise ValueError(f"{name} is not the size that its header gives")
    return np.ndarray(shape, dtype, values)
