"""`bitkin dedup` on texts, photographs and vectors."""

import csv
import gzip
import io
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

import bitkin
from bitkin import images
from bitkin.cli.main import main
from bitkin.io.documents import json_lines, source
from indexes.test_text import corpus

LONG = 'He said "größer, 日本", and\nwent on; ' + " ".join(f"w{n}" for n in range(60))
RECORDS = [
    {"id": "a", "text": LONG, "score": 1, "day": "2024-03-01"},
    {"id": "b", "text": "nothing like the others", "score": 5, "day": "2020-01-01"},
    {"id": "=c", "text": LONG.upper() + " and more", "score": 2, "day": "2024-01-09"},
    {"id": "d", "text": "", "score": 0, "day": "2020-01-01"},
    {"id": "e", "text": LONG + " too", "score": 10, "day": ""},
    {"id": "f", "text": "", "score": 0, "day": "2020-01-01"},
]


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def dedup(tmp_path, monkeypatch, capfd):
    """Returns the printed rows and the messages. No file may change, and on failure none appear."""
    monkeypatch.chdir(tmp_path)

    def run(line, fails=False):
        before = files_of(tmp_path)
        status = main(["dedup", *line.split()])
        out, messages = capfd.readouterr()
        assert status == fails, messages
        assert (
            files_of(tmp_path) == before if fails else files_of(tmp_path).items() >= before.items()
        )
        return list(csv.DictReader(io.StringIO(out))), messages

    return run


def ids(rows, *headings):
    return [tuple(int(row[heading]) for heading in headings or ("id", "kept_id")) for row in rows]


def as_lines(records, **options):
    return "".join(json.dumps(record, **options) + "\n" for record in records)


def as_csv(records, **options):
    return pd.DataFrame(records).to_csv(index=False, **options)


WRITERS = {
    "x.jsonl": lambda records: as_lines(records).encode(),
    "windows.JSONL": lambda r: (
        as_lines(r, ensure_ascii=False).replace("\n", "\r\n").encode("utf-8-sig")
    ),
    "x.jsonl.gz": lambda records: gzip.compress(as_lines(records).encode()),
    "no-suffix": lambda records: as_lines(records).encode(),
    "x.csv": lambda records: as_csv(records).encode(),
    "excel.csv": lambda r: ("A title\r\n\r\n" + as_csv(r, sep=";", lineterminator="\r\n")).encode(
        "utf-8-sig"
    ),
    "x.tsv": lambda records: as_csv(records, sep="\t").encode(),
    "utf-16.csv": lambda records: as_csv(records).encode("utf-16"),
    "x.parquet": lambda records: pd.DataFrame(records).to_parquet(index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_table_of_texts_is_cleaned_and_its_records_are_unchanged(dedup, name):
    Path(name).write_bytes(WRITERS[name](RECORDS))
    options = "--encoding utf-16" * ("16" in name)
    rows, summary = dedup(f"{name} --text text --write-clean clean-{name} {options}")
    assert [list(row.values()) for row in rows] == [["2", "'=c", "0", "a"], ["4", "e", "0", "a"]]
    assert "2 of 6 documents are duplicates" in summary
    assert "2 have no word" in summary
    written, expected = (
        Path(f"clean-{name}").read_bytes(),
        WRITERS[name]([RECORDS[n] for n in (0, 1, 3, 5)]),
    )
    if name.endswith(".parquet"):
        assert pd.read_parquet(io.BytesIO(written)).equals(pd.read_parquet(io.BytesIO(expected)))
    else:
        unpack = gzip.decompress if name.endswith(".gz") else bytes
        assert unpack(written) == unpack(expected)


@pytest.mark.parametrize("name", ["x.jsonl", "x.csv", "x.parquet"])
@pytest.mark.parametrize(
    ("keep", "kept"), [("first", 0), ("longest", 2), ("largest", 2), ("score", 4), ("day", 0)]
)
def test_keep_chooses_the_record_that_stays(dedup, name, keep, kept):
    Path(name).write_bytes(WRITERS[name](RECORDS))
    rows, _ = dedup(f"{name} --text text --keep {keep}")
    assert ids(rows) == [(id, kept) for id in (0, 2, 4) if id != kept]


@pytest.mark.parametrize("name", ["x.jsonl", "x.csv", "lines.txt"])
def test_many_batches_give_the_groups_of_one_index(dedup, rng, monkeypatch, name):
    monkeypatch.setattr(json_lines, "BATCH_BYTES", 9000)
    monkeypatch.setattr(source, "BATCH_BYTES", 9000)
    texts = list(filter(None, corpus(rng, 1500)))
    records = [{"id": n if n != 700 else "mixed", "text": text} for n, text in enumerate(texts)]
    Path(name).write_bytes(
        WRITERS[name](records) if name in WRITERS else "\n\n".join(texts).encode()
    )
    index = bitkin.TextIndex(4, unit="char")
    index.add(texts)
    options = f"--similarity 0.7 --ngram 4 --unit char --text {'text' * (name in WRITERS)}"
    expected = np.column_stack(index.groups(0.3))
    rows, _ = dedup(f"{name} {options}")
    assert np.array_equal(ids(rows), expected[expected[:, 0] != expected[:, 1]])
    assert name not in WRITERS or all(row["name"] in (row["id"], "mixed") for row in rows)
    rows, _ = dedup(f"{name} --method pairs {options}")
    assert np.array_equal(ids(rows, "left_id", "right_id"), np.column_stack(index.pairs(0.3)[:2]))


def test_against_lists_the_rows_that_leak_and_no_copies_among_themselves(dedup):
    Path("train.csv").write_bytes(WRITERS["x.csv"](RECORDS[1:4]))
    Path("test.jsonl").write_text(
        as_lines({"text": t} for t in ["new", LONG, "new", RECORDS[1]["text"], ""])
    )
    rows, summary = dedup("test.jsonl --text text --against train.csv --write-clean safe.jsonl")
    assert ids(rows, "id", "against_id") == [(1, 1), (3, 0)]
    assert [row["against_name"] for row in rows] == ["'=c", "b"]
    assert 0 < float(rows[0]["distance"]) < 0.2
    assert "2 of 5 documents are near one in train.csv" in summary
    assert Path("safe.jsonl").read_text() == as_lines({"text": t} for t in ["new", "new", ""])


def test_gaps_in_a_table_and_the_case_of_its_headings_do_no_harm(dedup):
    Path("x.jsonl").write_text(
        as_lines([{"score": None}, {"text": LONG}, {"text": LONG, "score": 1}])
    )
    Path("x.csv").write_text("TEXT,Score\nnul\0here,1\nsame words,N/A\nsame words,-3\n")
    for name in "x.jsonl", "x.csv":
        assert ids(dedup(f"{name} --text text --keep score")[0]) == [(1, 2)]
    Path("empty.csv").touch()
    assert "is empty" in dedup("empty.csv --text text", fails=True)[1]


def test_a_folder_of_texts_is_copied_without_its_duplicates(dedup):
    for name, data in {
        "a.txt": LONG.encode(),
        "b/long.md": LONG.encode() + b" too",
        "b/c.bin": b"\0\1",
        "latin.txt": b"caf\xe9",
        ".git/x": LONG.encode(),
        "z": b"other",
    }.items():
        (path := Path("in", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    Path("in/0link.txt").symlink_to("a.txt")
    Path("in/z").rename("outside")
    Path("in/z").symlink_to("../outside")
    rows, messages = dedup("in --keep longest --write-clean out")
    assert [(row["name"], row["kept_name"]) for row in rows] == [("in/a.txt", "in/b/long.md")]
    assert "skipped in/b/c.bin: it is not text" in messages
    assert "skipped in/latin.txt: it is not utf-8" in messages
    assert set(files_of(Path("out"))) == {Path("out/b/long.md"), Path("out/z")}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text_in_the_report(dedup):
    markup = '</pre><script>alert(1)</script><img src="x"> &amp; '
    Path("x.jsonl").write_text(
        as_lines({"id": markup, "text": markup + LONG + end} for end in ("", " odd"))
    )
    dedup("x.jsonl --text text --report out.html")
    page = Page("out.html")
    assert page.text.count(markup) == 4
    assert not {"script", "img"} & set(page.tags)
    assert (page.tags.count("figure"), page.tags.count("mark")) == (2, 1)


@pytest.mark.parametrize(
    ("contents", "line", "message"),
    [
        ("", "x.jsonl --text body", "no column 'body' for --text; its columns are 'id', 'text'"),
        ("", "x.jsonl --text score", "line 1 has 1 under 'score'"),
        ("", "x.jsonl --text", "needs the column"),
        ("", "x.jsonl --similarity 0.8", "--text"),
        ("", "x.jsonl --text text --keep id", "row 0 has 'a'"),
        ("", "x.jsonl --text text --similarity 80", "at most 1"),
        ("", "x.jsonl --text text --bits 64", "--bits does not apply"),
        ("", "x.jsonl x.jsonl --text text", "given twice"),
        ("", "x.jsonl --text text --write-clean x.jsonl", "exists"),
        ("", "x.jsonl --text text --write-clean y.csv", "keeps the input's format"),
        ("", "x.jsonl --text text -o x.jsonl", "also an input"),
        ("", "x.jsonl --text text -o y.jsonl --write-clean y.jsonl", "of their own"),
        ("", ". --text -o x.jsonl", "would be overwritten"),
        ("", "x.jsonl --text text --report x.jsonl", "also an input"),
        ("", "x.jsonl --text text --method pairs --keep first", "keeps nothing"),
        ('{"text": "a"}\n\n{"text": "b', "bad.jsonl --text text", "line 3 is not one whole"),
        ('{"text": "a"}\n{"text": "b"}{"text": "c"}', "bad.jsonl --text text", "line 2"),
        ('{"text": "a"}\n{"text": "\xe9"}', "bad.jsonl --text text", "line 2 is not UTF-8"),
        ('id,text\n1,"open\n2,b\n', "bad.csv --text text", "line 2 has an unmatched quote"),
        ("id,text\n1,a\n2,b, c\n", "bad.csv --text text", "line 3 has 3 cells"),
        ("id,text\n1,caf\xe9\n", "bad.csv --text text", "--encoding"),
    ],
)
def test_a_fault_is_named_and_nothing_is_written(dedup, contents, line, message):
    Path("x.jsonl").write_text(as_lines(RECORDS))
    if contents:
        Path(line.split()[0]).write_bytes(contents.encode("latin-1"))
    assert message in dedup(line, fails=True)[1]


@pytest.fixture
def photographs(tmp_path):
    """Each photograph's name, and those of its copies."""
    (folder := tmp_path / "photos" / "more").mkdir(parents=True)
    copies = {}
    for number, pixels in enumerate(load_sample_images().images):
        photograph, exif = Image.fromarray(pixels), Image.Exif()
        photograph.save(folder / f"{number}.PNG")
        smaller = photograph.resize((600, 400))
        smaller.save(folder.parent / f"{number}.JPG", quality=30)
        smaller.resize((160, 107)).save(folder.parent / f"{number}.webp")
        exif[0x0112] = 6
        smaller.rotate(90, expand=True).save(folder.parent / f"{number}-turned.jpeg", exif=exif)
        smaller.convert("CMYK").save(folder.parent / f"{number}.tif")
        names = (f"photos/{number}{end}" for end in (".JPG", ".webp", "-turned.jpeg", ".tif"))
        copies |= dict.fromkeys(names, f"photos/more/{number}.PNG")
    ramp = np.linspace(100, 140, 300).astype(np.uint8)
    for name, pixels in {
        "white": 255 + 0 * ramp,
        "black": 0 * ramp,
        "sky": ramp,
        "sea": ramp - 9,
    }.items():
        Image.fromarray(np.tile(pixels, (200, 1))).save(folder / f"{name}.png")
    (folder / "cut.jpg").write_bytes((folder.parent / "0.JPG").read_bytes()[:3000])
    (folder / "notes.txt").write_text("not an image")
    return copies


def test_copies_of_photographs_are_found_and_the_largest_is_kept(dedup, photographs):
    rows, messages = dedup("photos --report out.html --write-clean clean")
    assert {row["name"]: row["kept_name"] for row in rows} == photographs
    assert "skipped photos/more/cut.jpg" in messages
    assert "8 of 14 images are duplicates" in messages
    assert "4 are flat" in messages
    assert Page("out.html").tags.count("img") == 10
    assert len(clean := files_of(Path("clean"))) == 6
    assert all(Path("photos", *path.parts[1:]).read_bytes() == data for path, data in clean.items())
    rows, _ = dedup("photos photos/more --keep first")
    assert {row["kept_name"] for row in rows} == {"photos/0-turned.jpeg", "photos/1-turned.jpeg"}
    assert len(rows) == 8
    rows, _ = dedup("photos/0.JPG photos/1.webp --against photos/more")
    assert [row["against_name"] for row in rows] == ["photos/more/0.PNG", "photos/more/1.PNG"]


def test_other_colours_are_another_picture_but_another_depth_is_not(tmp_path):
    photograph = Image.fromarray(load_sample_images().images[1])
    grey, purple = photograph.convert("L"), Image.new("RGB", photograph.size, "purple")
    pictures = (
        photograph,
        Image.blend(photograph, purple, 0.5),
        grey,
        Image.fromarray(np.uint16(grey) * 257),
    )
    for number, picture in enumerate(pictures):
        picture.save(tmp_path / f"{number}.png")
    index = bitkin.BinaryIndex(images.N_BITS)
    index.add(bitkin.hash_images(sorted(tmp_path.iterdir())))
    assert index.groups(images.RADIUS).kept_ids.tolist() == [0, 1, 2, 2]


def test_hash_images_is_imagehashs_phash_and_names_a_bad_file(photographs, tmp_path):
    import imagehash

    path = tmp_path / "photos/more/0.PNG"
    with Image.open(path) as image:
        plain = bitkin.as_codes([imagehash.phash(image, images.HASH_SIZE)])
    assert np.unpackbits(bitkin.hash_images([path])[:, :32] ^ plain).sum() <= 8
    with pytest.raises(ValueError, match=r"cut\.jpg: it cannot be read"):
        bitkin.hash_images([path, path.with_name("cut.jpg")])
    with pytest.raises(TypeError, match="list of files"):
        bitkin.hash_images(path)
    assert bitkin.hash_images([]).shape == (0, 64)


@pytest.mark.parametrize("name", ["x.npy", "x.csv", "x.parquet", "x.jsonl"])
def test_vectors_are_cleaned(dedup, rng, name):
    X = rng.standard_normal((50, 16)).astype(np.float32)
    X[[20, 30]] = 3 * X[5], X[7] + 0.01
    table = pd.DataFrame({"embedding": list(X), "score": np.arange(50)})
    {
        "x.npy": lambda: np.save(name, X),
        "x.csv": lambda: pd.DataFrame(X).add_prefix("x").to_csv(name, index=False),
        "x.parquet": lambda: table.to_parquet(name),
        "x.jsonl": lambda: table.to_json(name, orient="records", lines=True),
    }[name]()
    assert ids(dedup(f"{name} --radius 0.1")[0]) == [(30, 7)]
    assert ids(dedup(f"{name} --similarity 0.99 --write-clean c{name}")[0]) == [(20, 5), (30, 7)]
    assert np.array_equal(
        bitkin.read(f"c{name}").data, np.delete(bitkin.read(name).data, [20, 30], 0)
    )
    assert ids(dedup(f"{name} --radius 0 --against c{name}")[0], "id", "against_id")[20] == (21, 20)
    if name in ("x.parquet", "x.jsonl"):
        assert ids(dedup(f"{name} --similarity 0.99 --keep score")[0]) == [(5, 20), (7, 30)]


def test_hashes_and_their_index_are_cleaned(dedup):
    lines = [
        "# hashes\n",
        "path,hash\n",
        "a,ff00ff00ff00ff00\n",
        "\n",
        "b,ff00ff00ff00ff01\n",
        "c,0f0f0f0f0f0f0f0f",
    ]
    Path("h.csv").write_text("".join(lines))
    dedup("h.csv --radius 2 --write-clean clean.csv")
    assert Path("clean.csv").read_text() == "".join(lines[:4] + lines[5:])
    assert main(["build", "h.csv", "-o", "h.bitkin"]) == 0
    dedup("h.bitkin --radius 2 --write-clean clean.bitkin")
    assert bitkin.load("clean.bitkin").names([0, 2]) == ["a", "c"]
    assert "no --similarity" in dedup("h.csv --similarity 0.9", fails=True)[1]


def test_wide_sets_build_search_and_join(dedup, capfd):
    import h5py

    with h5py.File("sets.hdf5", "w") as file:
        file.attrs.update(distance="jaccard", dimension=100_000)
        file["train"], file["size_train"] = [1, 2, 3, 99_999, 7, 1, 2, 3], [4, 1, 3]
        file["test"], file["size_test"] = [7, 8], [2]
    assert ids(dedup("sets.hdf5 --similarity 0.75")[0]) == [(2, 0)]
    for line in (
        "build sets.hdf5 -o s.bitkin",
        "info s.bitkin",
        "search s.bitkin sets.hdf5 --key test -k 1",
    ):
        assert main(line.split()) == 0
    out = capfd.readouterr().out
    assert "TextIndex" in out
    assert out.splitlines()[-1].endswith(",1,0.5")
    assert main(["search", "s.bitkin", "--id", "2", "--radius", "0.3", "--recall", "1"]) == 0
    assert capfd.readouterr().out.splitlines()[1:] == ["0,1,2,0.0", "0,2,0,0.25"]
