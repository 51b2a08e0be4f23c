"""A saved sharded index: a folder of index files, of which one manifest names the current ones."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from bitkin.file import archive
from bitkin.file.atomic import locked, reserve
from bitkin.file.serialization import pack
from bitkin.file.source import Source
from bitkin.index.base import Index
from bitkin.index.factory import restored

MANIFEST = "manifest.bitkin"
_SHARD_FILE = re.compile(r"shard-\d+-[0-9a-f]{32}\.bitkin")


class Manifest(NamedTuple):
    empty: Index[Any]  # the shards' settings and shared model, with no rows
    next_id: int
    files: list[str]
    sizes: list[int]  # each shard's number of rows
    source: Source | None  # the manifest that the index was loaded from


def save(
    folder: Path, manifest: Manifest, overwrite: bool, write_shards: Callable[[list[str]], None]
) -> Manifest:
    """New shard files never replace old ones, so only the manifest's renaming changes the index."""
    source = manifest.source
    folder.mkdir(exist_ok=True)
    token = os.urandom(16).hex()
    files = [f"shard-{number}-{token}.bitkin" for number in range(len(manifest.sizes))]
    empty = pack(manifest.empty.kind, manifest.empty.state, manifest.empty.metadata)
    state = {"empty": empty, "next_id": manifest.next_id, "files": files, "sizes": manifest.sizes}
    with locked(folder):
        if source and source.is_at(folder / MANIFEST) and not overwrite:
            source.check_unchanged(folder)
        before = _manifest_inode(folder)
        try:
            _keep_access(folder, files)
            write_shards([str(folder / name) for name in files])
            if not all(_size(folder / name) for name in files):
                raise OSError(f"{folder} is not one folder that the client and the workers share")
            saved = archive.write(folder / MANIFEST, {"kind": "ShardedIndex"} | state)
        except BaseException:
            if _manifest_inode(folder) == before:
                _delete(folder, lambda name: name in files)
            raise
        _delete(folder, lambda name: name not in files)
    if source and source.is_at(folder / MANIFEST):
        source = source._replace(fingerprint=saved)
    return manifest._replace(files=[str(folder / name) for name in files], source=source)


def _keep_access(folder: Path, files: list[str]) -> None:
    """Each new shard file is open to the same users as the old one, or else as the manifest."""
    if not (folder / MANIFEST).exists():
        return
    paths = [path for path in folder.iterdir() if _SHARD_FILE.fullmatch(path.name) and _size(path)]
    paths.sort(key=os.path.getmtime, reverse=True)  # a killed save may have left newer files
    oldest = {path.name.split("-")[1]: path for path in paths}
    for number, name in enumerate(files):
        reserve(folder / name, like=oldest.get(str(number), folder / MANIFEST))


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _manifest_inode(folder: Path) -> int | None:
    return (folder / MANIFEST).stat().st_ino if (folder / MANIFEST).exists() else None


def _delete(folder: Path, chosen: Callable[[str], bool]) -> None:
    for path in folder.iterdir():
        if _SHARD_FILE.fullmatch(path.name) and chosen(path.name):
            path.unlink(missing_ok=True)


def read_manifest(folder: Path, own_code: dict[str, Any]) -> Manifest:
    with archive.reading(folder / MANIFEST, False, own_code) as saved:
        files, sizes = list(saved["files"]), list(map(int, saved["sizes"]))
        if not 0 < len(set(files)) == len(files) == len(sizes):
            raise ValueError("it does not list each shard once")
        for name in files:
            if not (_SHARD_FILE.fullmatch(name) and (folder / name).is_file()):
                raise ValueError(f"the shard {name} is missing")
        paths = [str(folder / name) for name in files]
        source = Source.of(folder / MANIFEST, saved["fingerprint"])
        return Manifest(restored(saved["empty"]), int(saved["next_id"]), paths, sizes, source)
