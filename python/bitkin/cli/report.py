"""Groups of duplicates side by side, as one HTML page with no other file and no script."""

import base64
import re
from collections.abc import Iterator
from html import escape

import numpy as np

from bitkin._utils.matrices import Array
from bitkin.cli.corpora.base import Corpus, Preview

MAX_GROUPS, MAX_MEMBERS = 1000, 8  # more would make a page that browsers struggle with
_WORD = re.compile(r"(\w+)")
HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Near-duplicates</title>
<style>
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif }
body { margin: 1.5rem }
h2 { font-size: 1rem; margin: 1.5rem 0 .5rem }
section { content-visibility: auto; contain-intrinsic-size: auto 22rem }
.group { display: flex; gap: .75rem; overflow-x: auto; align-items: flex-start }
figure { flex: 0 0 240px; margin: 0; padding: .5rem; border: 2px solid #8886; border-radius: 6px }
figure:has(pre) { flex-basis: min(34rem, 80vw); min-width: 0 }
figure:first-child { border-color: #2a8a4a }
figcaption { overflow-wrap: anywhere; margin-bottom: .5rem }
small { display: block; opacity: .75 }
img { display: block }
pre { margin: 0; max-height: 18rem; overflow-y: auto; white-space: pre-wrap;
  overflow-wrap: anywhere; font-size: .8rem }
</style>
<h1>Near-duplicates</h1>
"""


def page(corpus: Corpus, ids: Array, kept_ids: Array, summary: str) -> Iterator[str]:
    """`ids` are the duplicates, each of the record in `kept_ids`."""
    order = kept_ids.argsort(kind="stable")
    leaders, starts, sizes = np.unique(kept_ids[order], return_index=True, return_counts=True)
    largest = np.argsort(-sizes, kind="stable")[:MAX_GROUPS]
    groups = [
        [int(leaders[n]), *ids[order[starts[n] :][: min(sizes[n], MAX_MEMBERS - 1)]].tolist()]
        for n in largest
    ]
    shown = np.unique(np.array([id for group in groups for id in group], np.int64))
    names = corpus.names(shown) if corpus.has_names else [None] * len(shown)
    records = dict(
        zip(shown.tolist(), zip(names, corpus.previews(shown), strict=True), strict=True)
    )

    yield f"{HEAD}<p>{escape(summary)}.</p>\n"
    if len(groups) < len(leaders):
        yield f"<p>These are the largest {len(groups):,} of {len(leaders):,} groups.</p>\n"
    if any(preview.text for _, preview in records.values()):
        yield "<p>Each text's start is shown. Marked words are not in the first one's.</p>\n"
    first_role, offset = (
        ("reference", corpus.references[0]) if len(corpus.references) else ("kept", 0)
    )
    for group, size in zip(groups, sizes[largest] + 1, strict=True):
        cut = f", of which {len(group)} are shown" * int(size > len(group))
        yield f'<section><h2>{size:,} {corpus.noun}{cut}</h2><div class="group">\n'
        known = set(_WORD.findall((records[group[0]][1].text or "").casefold()))
        yield _figure(f"{first_role}, row {group[0] - offset}", *records[group[0]], known)
        yield from (_figure(f"duplicate, row {id}", *records[id], known) for id in group[1:])
        yield "</div></section>\n"


def _figure(role: str, name: str | None, preview: Preview, known: set[str]) -> str:
    caption = f"<bdi>{escape(name or '')}</bdi><small>{role}; {escape(preview.caption)}</small>"
    if preview.jpeg is not None:
        body = (
            f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(preview.jpeg).decode()}">'
        )
    else:
        parts = _WORD.split(preview.text or "")  # every second one is a word
        marked = (
            f"<mark>{escape(part)}</mark>"
            if number % 2 and part.casefold() not in known
            else escape(part)
            for number, part in enumerate(parts)
        )
        body = f'<pre dir="auto">\n{"".join(marked)}</pre>'
    return f"<figure><figcaption>{caption}</figcaption>{body}</figure>\n"
