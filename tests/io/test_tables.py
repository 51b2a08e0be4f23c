"""Tables as people save them read like clean ones, or name the line at fault."""

import gzip
import pickle

import numpy as np
import pandas as pd
import pytest

import bitkin
from bitkin.io import tables

NAMES = ["apple", "pear tree", "ö, é", "007", "fig"]
X = np.array(
    [[0.5, -1.25, 3], [2.75, 0.125, -4.5], [1e-3, 7.5, 0.25], [8.5, -2, 1.5], [0.75, 6.25, 9.5]],
    np.float32,
)
HASHES = ["8f373714acfcf4d0", "00373714acfcf4d1", "1234567890123456", "12345678e1234567"]
CODES = np.array([list(bytes.fromhex(text)) for text in HASHES], np.uint8)


@pytest.fixture
def read(tmp_path):
    def read(text, name="table.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return bitkin.read(tmp_path / name, **options)

    return read


def table(delimiter=",", decimal=".", **options):
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(name=NAMES)[["name", "a", "b", "c"]]
    return frame.to_csv(sep=delimiter, decimal=decimal, index=False, **options)


def each_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


SAVED = {
    "clean": lambda text, _: text,
    "byte-order mark": lambda text, _: "\ufeff" + text,
    "CRLF": lambda text, _: text.replace("\n", "\r\n"),
    "CR": lambda text, _: text.replace("\n", "\r"),
    "no final newline": lambda text, _: text.rstrip(),
    "blank lines": lambda text, _: "\n" + text.replace("\n", "\n\n  \n"),
    "empty rows": lambda text, d: text.replace("\n", f"\n{d * 3}\n", 2) + f"{d * 3}\n",
    "title": lambda text, _: "Fruit export 2026\n\n" + text,
    "padded title": lambda text, d: f"Exported on{d}2026{d}{d}\n{d * 3}\n" + text,
    "sep line": lambda text, d: f"sep={d}\n" + text,
    "trailing delimiter": lambda text, d: each_line(text, lambda line: line + d),
    "empty first column": lambda text, d: each_line(text, lambda line: d + line),
    "trailing spaces": lambda text, _: each_line(text, lambda line: line + "  "),
    "minus signs": lambda text, _: text.replace("-", "\u2212"),
    "gzip": lambda text, _: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(("delimiter", "decimal"), [",.", ";.", ";,", "\t.", "\t,", "|."])
def test_vectors_as_people_save_them(read, saved, delimiter, decimal):
    rows = read(SAVED[saved](table(delimiter, decimal), delimiter))
    np.testing.assert_array_equal(rows.data, X, strict=True)
    assert rows.names == NAMES


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("spell", [str, str.upper, "0x{}".format, " {} ".format, '"{}"'.format])
def test_hashes_as_people_save_them(read, saved, spell):
    text = "path;hash\n" + "".join(f"{n};{spell(h)}\n" for n, h in zip(NAMES, HASHES, strict=False))
    rows = read(SAVED[saved](text, ";"))
    np.testing.assert_array_equal(rows.data, CODES, strict=True)
    assert (rows.names, rows.n_bits) == (NAMES[:4], 64)


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("header", ["", "hash\n", "# my hashes\n"])
def test_a_list_of_hashes_as_people_save_it(read, saved, header):
    rows = read(SAVED[saved](header + "\n".join(HASHES) + "\n", ","), "hashes.txt")
    np.testing.assert_array_equal(rows.data, CODES)
    assert rows.names is None


@pytest.mark.parametrize("line", ["{h}  {n}", "{n} {h}", "{h}\t{n}", '{h},100,"{n}"', '"{n}", {h}'])
def test_hashes_beside_names_need_no_header(read, line):
    rows = read("".join(line.format(h=h, n=n) + "\n" for h, n in zip(HASHES, NAMES, strict=False)))
    np.testing.assert_array_equal(rows.data, CODES)
    assert rows.names == NAMES[:4]


@pytest.mark.parametrize(
    "form", ["{h}\n", "{i},{h}\n", "photo{i},{h}\n", "id,hash|{i},{h}\n", "id,value|{i},{h}\n"]
)
@pytest.mark.parametrize("n_rows", [1, 3])
def test_hex_that_is_all_digits_is_not_a_number(read, form, n_rows):
    hashes = ["0000000000000010", "1234567890123456", "9999999999999999"][-n_rows:]
    header, _, line = form.rpartition("|")
    text = header + "\n" + "".join(line.format(i=i, h=h) for i, h in enumerate(hashes))
    assert [code.tobytes().hex() for code in read(text).data] == hashes


@pytest.mark.parametrize("comment", ["# note", "# as long as one"])
def test_comments_among_hashes(read, comment):
    text = "\n".join([*HASHES[:2], comment, *HASHES[2:]])
    np.testing.assert_array_equal(read(text).data, CODES)


def test_a_lone_column(read):
    assert read("12345678\n").data.tolist() == [[0x12, 0x34, 0x56, 0x78]]
    assert read("embedding\n0.5 1 2\n3 4 5.5\n").data.tolist() == [[0.5, 1, 2], [3, 4, 5.5]]


def test_hashes_that_a_database_wrote_as_integers(read):
    for dtype in (">i8", ">u8"):
        text = "".join(f"{value}\n" for value in CODES.view(dtype).ravel())
        np.testing.assert_array_equal(read("phash\n" + text).data, CODES)


def test_lost_leading_zeros_need_the_length(read):
    text = "".join(text.lstrip("0") + "\n" for text in HASHES)
    with pytest.raises(ValueError, match=r"line 2, column 0 has 14 hex digits where 16.*n_bits"):
        read(text)
    np.testing.assert_array_equal(read(text, n_bits=64).data, CODES)


@pytest.mark.parametrize("heading", ["id", "ID", "doc_id", "productId", "", "index"])
def test_a_headed_id_column_names_the_rows(read, heading):
    ids = [2**53 + 1, 5, 70, 8, 9]
    rows = read(pd.DataFrame(X, pd.Index(ids, name=heading)).to_csv())
    np.testing.assert_array_equal(rows.data, X)
    assert rows.names == list(map(str, ids))
    assert rows.ids is None if heading in ("", "index") else rows.ids.tolist() == ids


@pytest.mark.parametrize("whole_values", [False, True])
@pytest.mark.parametrize("ids", [np.arange(30), np.arange(30) * 37 % 31, 9000 + 7 * np.arange(30)])
@pytest.mark.parametrize("header", [None, ["sku", "w", "h", "d"], ["n", "x0", "x1", "x2"]])
@pytest.mark.parametrize("form", ["%.9g", "%.18e"])
def test_an_unmarked_id_column_is_never_a_coordinate(read, rng, whole_values, ids, header, form):
    values = np.float32(rng.integers(0, 9, (30, 3)) if whole_values else rng.normal(size=(30, 3)))
    frame = pd.DataFrame(np.column_stack([ids, values]))
    text = frame.to_csv(header=header or False, index=False, float_format=form)
    if header and "x0" in header:
        np.testing.assert_array_equal(read(text).data, values)
    else:
        with pytest.raises(ValueError, match="'sku'.*columns=" if header else "column 0.*names=0"):
            read(text)
        assert read(text, names=False).data.shape == (30, 4)
    if not (header and whole_values):
        np.testing.assert_array_equal(read(text, names=0).data, values)
    np.testing.assert_array_equal(read(text, columns="1:").data, values)


@pytest.mark.parametrize("delimiter", [",", " ", "\t", "   "])
@pytest.mark.parametrize("shape", [(1, 5), (2, 2), (40, 1), (300, 7), (20, 400)])
@pytest.mark.parametrize("header", ["", "made by a script"])
def test_what_numpy_writes(tmp_path, rng, delimiter, shape, header):
    values = rng.standard_normal(shape).astype(np.float32)
    np.savetxt(tmp_path / "x.txt", values, delimiter=delimiter, header=header)
    np.testing.assert_array_equal(bitkin.read(tmp_path / "x.txt").data, values)


def test_whole_numbers_are_coordinates(read, rng):
    pixels = rng.integers(0, 256, (200, 30))
    text = pd.DataFrame(pixels).to_csv(header=False, index=False)
    np.testing.assert_array_equal(read(text).data, pixels)
    assert read("1,2,3\n4,5,6\n").data.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_a_header_of_numbers(read, rng):
    values = rng.standard_normal((9, 6)).astype(np.float32)
    np.testing.assert_array_equal(read(pd.DataFrame(values).to_csv(index=False)).data, values)
    with pytest.raises(ValueError, match=r"line 1 .*header=True"):
        read("0,1,2\n5,4,3\n")
    assert len(read("0,1,2\n5,4,3\n", header=True, names=False)) == 1
    assert len(read("0,1,2\n5,4,3\n", header=False)) == 2


def test_labels_row_names_and_other_columns(read):
    rows = read("label,pixel1,pixel2,note\n9,0,3,a\n9,4,0,b\n")
    assert (rows.data.tolist(), rows.labels.tolist()) == ([[0, 3], [4, 0]], [9, 9])
    assert read("id,x,y\n7.0,0.5,1\n9.0,2,3\n").ids.tolist() == [7, 9]
    rows = read('"V1","V2"\n"a",0.5,1.5\n"b",2.5,3.5\n')  # as R writes
    assert (rows.data.shape, rows.names) == ((2, 2), ["a", "b"])
    rows = read("path,size,phash,dhash\na,5,ff00,0f0f\n", columns="dhash")
    assert (rows.data.tolist(), rows.names) == ([[15, 15]], ["a"])
    rows = read("d41d8cd98f00b204e9800998ecf8427e,0.5,1.5\n")
    assert (rows.data.shape, len(rows.names[0])) == ((1, 2), 32)
    assert pickle.loads(pickle.dumps(rows)).names == rows.names


@pytest.mark.parametrize("spell", [lambda row: str(row.tolist()), str])
def test_a_whole_vector_in_one_cell(read, spell):
    texts = [f'{name}\nsaid "so"' for name in NAMES]
    frame = pd.DataFrame({"score": [1, 5, 5, 2, 1], "text": texts, "embedding": map(spell, X)})
    rows = read(frame.to_csv())
    np.testing.assert_array_equal(rows.data, X)
    assert rows.names == texts


def test_glove_has_words_that_look_like_anything(read):
    words = ["#", "the", '"', ",", "1990", "nan", "a\u00a0b", "of", '"', ";", "deadbeef", "to"]
    values = np.arange(36, dtype=np.float32).reshape(12, 3) / 8 + 1 / 16
    text = "".join(f"{w} {' '.join(map(str, row))}\n" for w, row in zip(words, values, strict=True))
    for rows in read(text, "glove.txt"), read("12 3\n" + text.replace("\n", " \n"), "words.vec"):
        np.testing.assert_array_equal(rows.data, values)
        assert (rows.names, rows.metric) == (words, "cosine")


def test_other_encodings_are_named_not_guessed(read):
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(ValueError, match=r"line \d is not UTF-8.*encoding="):
            read(table().encode(encoding))
        assert read(table().encode(encoding), encoding=encoding).names == NAMES


ROWS = "".join(f"w{n},{n}.25,{n % 7}.75\n" for n in range(300))
LIST = "".join(f"{n * 0x9E3779B97F4A7C15 % 2**64:016x}\n" for n in range(1, 301))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("name,a,b\n", "no rows"),
        (ROWS + "w,1.5\n" + ROWS, "line 301 has 2 cell"),
        (ROWS + "w,1.5,2.5,3.5\n", "line 301 has 4 cell"),
        ("w,1.5\n" + ROWS, "line 1 has 2 cell"),
        ("w,1.5,N/A\n" + ROWS, "line 1.*N/A"),
        ("1.5-,2.5,3.5-\n" + "0.5-,1.5-,2.5\n" * 9, "line 1"),
        ("w,,\n" + ROWS, "line 1, column 1 is empty"),
        ("w,N/A,N/A\n" + ROWS, "line 1, column 1 has 'N/A'"),
        ("name,a,b\nw,1.5,\n" + ROWS, "line 2.* is empty"),
        ("name,a,b\nw,,\n" + ROWS, "line 2"),
        ("name,a,b\nw,?,?\n" + ROWS, "line 2"),
        ("name,a,b,c\n" + ROWS, "line 2 has 3 cell"),
        ("name,a,b\n\n" + ROWS + "w,nan,1\n", "line 303 has a value that is missing"),
        (ROWS + "w,1e99,1\n", "line 301 .*not finite"),
        (ROWS + "name,a,b\n" + ROWS, "line 301.*'a'"),
        (ROWS + '"w,1,2\n' + ROWS, "line 301 has an unmatched quote"),
        ("name,a,b\nx,0.5,1.5\ny,1.5,2.5\nTotal,2,4\n", "line 4 is a row of totals"),
        ("a,b\n" + "1.5,2.5\n" * 200 + "1.5,x\n", "line 202"),
        ("a;b\n1.234;5.678\n", "line 2 has 1.234.*decimal="),
        ("a;b\n1,5;2,5\n3,5;4.5\n", "line 3.*4.5"),
        ("hash,x0,x1\nff00,0.5,1.5\n", "columns="),
        ("path,phash,dhash\na,ff00,0f0f\n", "columns="),
        ("hash\n" + LIST + "1.23457E+15\n", "line 302, column 'hash' is not hex: '1.23457E"),
        (LIST + "8f37\n" + LIST, "line 301, column 0 has 4 hex digits"),
        ("8f373714acfcf4dO\n" + LIST, "line 1, column 0 is not hex"),
        ("hash\n8f373714acfcf4dO\n" + LIST, "line 2"),
        ("hash,path\n" + LIST.replace("\n", ",a\n", 299).replace("a\n", '"a\n', 1), "line 2"),
        ('id,emb\n1,"[0.5, 1]"\n2,"[0.5, 1]"\n3,"[0.5]"\n', "line 4, column 'emb' has 1 values"),
        ('id,emb\n1,"[0.5 1 2]"\n2,"[0.5 ... 1]"\n', r"line 3, column 'emb' has '\.\.\.'"),
    ],
    ids=lambda value: repr(value[:14] + value[14:][-10:]),
)
def test_a_fault_is_named(read, text, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read(text)


@pytest.mark.parametrize("text", [ROWS, LIST, "300 2\n" + ROWS.replace(",", " ")], ids="rlw")
def test_a_file_cut_inside_a_line_is_an_error(read, rng, text):
    for end in rng.integers(len(text) // 2, len(text), 60):
        in_last_number = text is ROWS and text[:end].rpartition("\n")[2].count(",") == 2
        if "\n" not in text[end - 1 : end + 1] and not in_last_number:
            with pytest.raises(ValueError, match=r"line|cut short"):
                read(text[:end], "cut.txt")


def test_only_the_piece_with_an_odd_line_is_read_line_by_line(read, monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_ROWS", 8)
    monkeypatch.setattr(tables, "BLOCK_BYTES", 64)
    monkeypatch.setattr(tables, "PIECE_BLOCKS", 4)
    slow, table_of = [], tables.Body._table_of
    monkeypatch.setattr(
        tables.Body, "_table_of", lambda body, some: slow.extend(some) or table_of(body, some)
    )
    words = ROWS.replace(",", " ")
    rows = read(words + ". . . 0.5 1.5\nat a@b.org 2.5 3.5\n" + words, "glove.txt")
    assert rows.names[299:303] == ["w299", ". . .", "at a@b.org", "w0"]
    assert rows.data[300:303].tolist() == [[0.5, 1.5], [2.5, 3.5], [0.25, 0.75]]
    assert (len(rows), 2 <= len(slow) < 80) == (602, True)
    with pytest.raises(ValueError, match="line 602 has 4 cell"):
        read(words + ". . . 0.5 1.5\n" + words + "w 1 2 3\n", "glove.txt")
    slow.clear()
    rows = read("text,emb\n" + '"two\n""lines""","[0.5, 1]"\n' * 300)
    assert (rows.names, slow) == (['two\n"lines"'] * 300, [])
