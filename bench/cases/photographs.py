"""`bitkin dedup` on copies of real photographs, beside a plain loop over ImageHash"""

import csv
import io
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import imagehash
from PIL import Image

from bench import datasets
from bench.harness import Bench, duration

LONGEST_SIDE = 2560


def write_copies(source: Path, folder: Path, number: int) -> None:
    """The original, as a JPEG, and five copies. Their names start with the number."""
    image, exif = Image.open(source).convert("RGB"), Image.Exif()
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    exif[0x0112] = 6  # to be turned a quarter clockwise
    small = image.resize((320, 320 * image.height // image.width))
    image.save(folder / f"{number}-original.jpg", quality=92)
    image.save(folder / f"{number}-recompressed.JPG", quality=30)
    image.reduce(2).save(folder / f"{number}-half.jpeg", quality=75)
    image.reduce(4).save(folder / f"{number}-quarter.webp", quality=60)
    small.save(folder / f"{number}-thumbnail.jpg", quality=60)
    image.rotate(90, expand=True).save(folder / f"{number}-turned.jpg", quality=85, exif=exif)


def plain_hash(path: Path) -> Any:
    with Image.open(path) as image:
        return imagehash.phash(image)


def run(bench: Bench) -> None:
    """Each set is a folder of distinct photographs."""
    for name in bench.data("photographs"):
        sources = sorted((Path(name) if Path(name).is_dir() else datasets.HOME / name).iterdir())
        with tempfile.TemporaryDirectory() as folder:
            for number, source in enumerate(sources):
                write_copies(source, Path(folder), number)
            for threads in bench.each_thread_count():
                start = time.perf_counter()
                command = [sys.executable, "-m", "bitkin", "dedup", folder]
                done = subprocess.run(command, check=True, capture_output=True, text=True)
                own, start = time.perf_counter() - start, time.perf_counter()
                with ThreadPoolExecutor(threads) as pool:
                    list(pool.map(plain_hash, Path(folder).iterdir()))
                plain = time.perf_counter() - start
                merges = [
                    {Path(row[side]).name.split("-")[0] for side in ("name", "kept_name")}
                    for row in csv.DictReader(io.StringIO(done.stdout))
                ]
                n_right = sum(len(merge) == 1 for merge in merges)
                bench.row(
                    {
                        "set": name,
                        "threads": threads,
                        "copies found": f"{n_right} of {5 * len(sources)}",
                        "wrong merges": len(merges) - n_right,
                        "bitkin": duration(own),
                        "ImageHash loop": f"{duration(plain)}, {plain / own:.1f}x",
                        "summary": done.stderr.strip(),
                    }
                )
