"""FPS, the text format of chemical fingerprints: # lines, then hex, a tab and an id."""

from itertools import islice

import numpy as np

from bitkin import _core
from bitkin.io.roles import Field, Roles
from bitkin.io.rows import Options, Rows
from bitkin.io.shape import Shape
from bitkin.io.tables import Body
from bitkin.io.text import Dialect, Text


def read_fps(path: str, options: Options) -> Rows:
    text, dialect, fields = Text(path, options.encoding), Dialect("\t"), {}
    records = text.records(dialect)
    for first in records:
        if not first.cells[0].startswith("#"):
            break
        key, _, value = first.cells[0][1:].partition("=")
        fields[key.strip()] = value.strip()
    else:
        raise ValueError("it has no fingerprints")
    if len(first.cells) < 2:
        raise ValueError(f"line {first.line} has no tab and id after its fingerprint")
    shape = Shape(dialect, len(first.cells), None, (first, *islice(records, 2)))
    roles = Roles("hashes", [Field(0, "", "hex")], Field(1, "", "text"))
    rows = Body(text, shape, roles, Options()).read(only_hex=True)

    width = rows.data.shape[1]
    stated = fields.get("num_bits", str(8 * width))
    if rows.n_bits != 8 * width:
        raise ValueError(f"line {first.line} has an odd number of hex digits")
    if not stated.isdecimal() or -(-int(stated[:9]) // 8) != width or 8 * width > _core.MAX_BITS:
        raise ValueError(f"#num_bits is {stated}, but the fingerprints have {width} bytes")
    rows.n_bits, rows.metric = int(stated), "tanimoto"
    if rows.n_bits % 8 and (stray := rows.data[:, -1] >> rows.n_bits % 8).any():
        raise ValueError(
            f"fingerprint {np.flatnonzero(stray)[0] + 1} has bits set beyond #num_bits={stated}"
        )
    _core.reverse_bits(rows.data)  # FPS packs the low bit first
    rows.conventions["hex order"] = "FPS"
    if fields.get("type"):
        rows.conventions["fingerprint type"] = " ".join(fields["type"].split())
    return rows
