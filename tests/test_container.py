"""Our ZIP writer and reader, against the standard library's."""

import io
import zipfile

import pytest

from bitkin.storage import container

CONTENTS = {"empty": b"", "short": b"abc", "größer": bytes(range(256)) * 50, "last": b"PK\6\6" * 40}


def test_zipfile_reads_what_we_write():
    writer = container.Writer(file := io.BytesIO())
    for name, data in CONTENTS.items():
        writer.add(name, len(data), [data[:2], memoryview(data)[2:]])
    writer.finish()
    with zipfile.ZipFile(file) as theirs:
        assert {name: theirs.read(name) for name in theirs.namelist()} == CONTENTS
    assert all(member.start(file) % 64 == 0 for member in container.read_directory(file).values())


@pytest.mark.parametrize("limit", [1, 200, 20_000, zipfile.ZIP64_LIMIT])
def test_we_read_what_zipfile_writes_on_either_side_of_its_size_limit(limit, monkeypatch):
    """Release 0.1.0 wrote with it, and it widens only the values that pass the limit."""
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", limit)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as theirs:
        for name, data in CONTENTS.items():
            info = zipfile.ZipInfo(name)
            info.extra = container.FIELD.pack(container.PADDING_FIELD, 5) + bytes(5)
            with theirs.open(info, "w", force_zip64=True) as member:
                member.write(data)
    members = container.read_directory(file)
    assert {name: member.read(file) for name, member in members.items()} == CONTENTS


def test_a_compressed_member_is_refused():
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as theirs:
        theirs.writestr("a", b"a" * 100)
    with pytest.raises(ValueError, match="compressed"):
        container.read_directory(file)
