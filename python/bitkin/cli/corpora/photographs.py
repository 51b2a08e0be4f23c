"""Folders of photographs, as an index of their perceptual hashes."""

import io
import os
from argparse import Namespace
from pathlib import Path

import numpy as np

from bitkin import _core, images
from bitkin._utils.matrices import Array
from bitkin._utils.progress import progress_bar
from bitkin._utils.threads import map_in_order
from bitkin.cli.corpora.base import Corpus, Preview, highest_first, refuse_options, report_skipped
from bitkin.index.binary import BinaryIndex
from bitkin.io.documents.folder import copy_files, files_in

PREVIEW_SIDE = 240


def is_image(path: str) -> bool:
    return Path(path).suffix.lower() in images.SUFFIXES


class PhotographCorpus(Corpus):
    noun = "images"

    def __init__(self, arguments: Namespace) -> None:
        refuse_options(arguments, "report", "images")
        if arguments.keep not in (None, "first", "largest"):
            raise ValueError(f"for images, --keep is largest or first, not {arguments.keep}")
        if arguments.similarity is not None:
            raise ValueError(
                f"images have no --similarity; --radius is the most of {images.N_BITS} bits "
                f"that may differ, by default {images.RADIUS}"
            )
        if arguments.write_clean and not os.path.isdir(arguments.files[0]):
            raise ValueError("--write-clean copies a folder of images, not one image")
        self.radius = images.RADIUS if arguments.radius is None else arguments.radius
        self.index, self._folder = BinaryIndex(images.N_BITS), arguments.files[0]
        self._n_others = self._n_skipped = self._n_flat = 0
        self._seen: set[str] = set()
        self._sizes: list[tuple[int, int]] = []  # each image's pixels and bytes
        for path in arguments.files:
            self._add(path)
        if arguments.keep != "first":
            pixels, n_bytes = np.array(self._sizes).reshape(-1, 2).T
            by_bytes = highest_first(n_bytes)
            self.order = by_bytes[highest_first(pixels[by_bytes])]
        if arguments.against:
            self.references = self._add(arguments.against)
            if not len(self.references):
                raise ValueError(f"{arguments.against} has no readable images but the inputs' own")

    def _add(self, given: str) -> Array:
        found = (
            [os.path.join(given, name) for name in files_in(given)]
            if os.path.isdir(given)
            else [given]
        )
        paths = list(filter(is_image, found))
        if not paths:
            raise ValueError(f"{given} has no images")
        self._n_others += len(found) - len(paths)
        # A file under two of the inputs must not be listed as a copy of itself.
        real = {os.path.realpath(path): path for path in paths}
        paths = [path for key, path in real.items() if key not in self._seen]
        self._seen |= real.keys()
        codes, names = bytearray(), []
        with progress_bar("hashing", len(paths), "image", min_total=1) as advance:
            for path, hashed in zip(paths, images.hash_each(paths), strict=True):
                advance(1)
                if isinstance(hashed, str):
                    report_skipped(path, hashed)
                    self._n_skipped += 1
                    continue
                codes += hashed.code
                names.append(path)
                self._sizes.append((hashed.n_pixels, os.path.getsize(path)))
                self._n_flat += hashed.is_flat
        return self.index.add(
            np.frombuffer(codes, np.uint8).reshape(-1, images.N_BITS // 8), names=names
        )

    def notes(self) -> list[str]:
        counts = {
            "are flat, and match only exact copies": self._n_flat,
            "could not be read": self._n_skipped,
            "other files are not images (to compare texts, pass --text)": self._n_others,
        }
        return [f"{count:,} {what}" for what, count in counts.items() if count]

    def copy_without(self, dropped: Array, target: str) -> None:
        kept = np.setdiff1d(self.index.ids, np.append(dropped, self.references))
        copy_files(
            self._folder, (os.path.relpath(p, self._folder) for p in self.index.names(kept)), target
        )

    def previews(self, ids: Array) -> list[Preview]:
        def preview(id: int) -> Preview:
            image = images.upright(self.index.names(id), PREVIEW_SIDE)[0]
            image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
            image.save(jpeg := io.BytesIO(), "JPEG", comment=b"")
            pixels, n_bytes = self._sizes[id]
            return Preview(
                f"{pixels / 1e6:.3g} megapixels, {n_bytes / 1e3:,.0f} kB", jpeg=jpeg.getvalue()
            )

        return list(
            map_in_order(preview, ids.tolist(), n_cpus := _core.available_cpus(), 4 * n_cpus)
        )
