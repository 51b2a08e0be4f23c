"""Perceptual hashes of image files, through ImageHash and Pillow."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import xxhash

from bitkin import _core
from bitkin._utils.checks import check_threads
from bitkin._utils.extras import require
from bitkin._utils.matrices import Array
from bitkin._utils.threads import map_in_order
from bitkin.file.atomic import PathLike

HASH_SIZE = 16  # ImageHash's pHash is the signs of this many frequencies each way
# That hash ignores colour and brightness, so four means follow it, each in unary: luma, the two
# chromas, and saturation. Their bits are these thresholds, which were set by hand.
_STEPS = np.arange(64)
THRESHOLDS = np.array([2 + 4 * _STEPS, 81 + 1.5 * _STEPS, 81 + 1.5 * _STEPS, 2 + _STEPS / 2])
N_BITS = HASH_SIZE**2 + THRESHOLDS.size
RADIUS = 32  # copies are within this many bits; docs/benchmarks.md has the measurements
THUMBNAIL = 4 * HASH_SIZE  # the side of the square that ImageHash transforms
# A thumbnail that is within this many grey levels of a smooth ramp, in root mean square, is flat.
MIN_DETAIL = 1.5
BACKGROUND = 128  # behind transparent pixels; white would hide white marks, and black black ones
SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"}
SUFFIXES |= {".avif", ".heic", ".heif", ".jp2", ".ppm", ".pgm", ".tga"}
# Pillow's decoders for those. Its others, such as that of EPS, may run a program on the file.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM", "TGA")


class Hashed(NamedTuple):
    code: bytes
    n_pixels: int
    is_flat: bool


def hash_images(paths: Iterable[PathLike], *, n_threads: int | None = None) -> Array:
    """Compute a 512-bit perceptual hash of each image file. It needs the extra `images`.

    Half of it is ImageHash's pHash, and half describes the colours. Resized, recompressed and
    EXIF-rotated copies of a photograph are within about 32 bits of it.
    A flat image, such as a blank page or a clear sky, has no detail to hash. Its code is a checksum
    of its file, so it matches only its exact copies.

    Parameters
    ----------
    paths : iterable of str or path-like
        JPEG, PNG, WebP, HEIC, AVIF, GIF, BMP or TIFF files. Of several frames, the first counts.
    n_threads : int, optional
        By default, one for each CPU that the process may use.

    Returns
    -------
    ndarray of uint8, shape (n_images, 64)
        Codes for a `BinaryIndex(512)`.

    Raises
    ------
    ValueError
        If a file cannot be read as an image. `bitkin dedup` lists such files and goes on.

    Examples
    --------
    >>> import bitkin
    >>> from PIL import Image
    >>> from sklearn.datasets import load_sample_image
    >>> photograph = Image.fromarray(load_sample_image("china.jpg"))
    >>> photograph.save("large.png")
    >>> photograph.reduce(3).save("small.jpg")
    >>> index = bitkin.BinaryIndex(512)
    >>> _ = index.add(bitkin.hash_images(["large.png", "small.jpg"]))
    >>> index.groups(radius=32).kept_ids.tolist()
    [0, 0]
    """
    if isinstance(paths, str | bytes | os.PathLike):
        raise TypeError(f"paths must be a list of files, not the one path {paths!r}")
    paths, codes = list(paths), bytearray()
    for path, hashed in zip(paths, hash_each(paths, check_threads(n_threads)), strict=True):
        if isinstance(hashed, str):
            raise ValueError(f"{os.fspath(path)}: {hashed}")
        codes += hashed.code
    return np.frombuffer(codes, np.uint8).reshape(-1, N_BITS // 8)


def hash_each(paths: Iterable[PathLike], n_threads: int = 0) -> Iterator[Hashed | str]:
    """For each file, its hash or why it has none."""
    imagehash = require("imagehash", "images", "hashing images")
    require("pi_heif", "images", "hashing images").register_heif_opener()

    def hashed(path: PathLike) -> Hashed | str:
        try:
            image, n_pixels = upright(path, 2 * THUMBNAIL)
            thumbnail = image.resize((THUMBNAIL, THUMBNAIL), reducing_gap=3).convert("YCbCr")
            if _detail(np.asarray(luma := thumbnail.getchannel(0), np.float32)) < MIN_DETAIL:
                return Hashed(_checksum(path), n_pixels, True)
        except MemoryError:
            raise
        except Exception as error:  # decoders raise many kinds for a damaged file
            return getattr(error, "strerror", None) or f"it cannot be read as an image ({error})"
        bits = np.append(imagehash.phash(luma, HASH_SIZE).hash, _colour_bits(thumbnail))
        return Hashed(np.packbits(bits).tobytes(), n_pixels, False)

    n_threads = min(n_threads or _core.available_cpus(), _core.available_cpus())
    return map_in_order(hashed, paths, n_threads, 16 * n_threads)


def upright(path: PathLike, min_side: int) -> tuple[Any, int]:
    """The image in RGB as a viewer shows it, perhaps reduced, and its full number of pixels."""
    from PIL import Image, ImageOps

    Image.init()
    with Image.open(path, formats=[name for name in FORMATS if name in Image.OPEN]) as file:
        n_pixels = file.width * file.height
        file.draft("RGB", (min_side, min_side))  # a JPEG then decodes at as little as an eighth
        ImageOps.exif_transpose(file, in_place=True)
        image: Any = file
        if image.mode.startswith(("I", "F")):  # converting would clip these at 255
            values = np.nan_to_num(np.asarray(image, np.float32))
            top = 65535 if image.mode.startswith("I;16") else max(float(values.max()), 1e-30)
            image = Image.fromarray((values.clip(0) * (255 / top)).astype(np.uint8))
        if image.has_transparency_data:
            backdrop = Image.new("RGBA", image.size, (BACKGROUND,) * 3)
            image = Image.alpha_composite(backdrop, image.convert("RGBA"))
        return image.convert("RGB"), n_pixels


def _colour_bits(thumbnail: Any) -> Array:
    pixels = np.asarray(thumbnail.reduce(4), np.float32).reshape(-1, 3)
    saturation = np.hypot(*(pixels[:, 1:] - 128).T).mean()
    return np.asarray(np.append(pixels.mean(axis=0), saturation)[:, None] > THRESHOLDS)


def _detail(levels: Array) -> float:
    """What is left of a square image without the plane that fits it best."""
    ramp = np.linspace(-1, 1, len(levels), dtype=np.float32)
    across, down = (levels.mean(axis) @ ramp / (ramp @ ramp) * ramp for axis in (0, 1))
    return float((levels - across - down[:, None]).std())


def _checksum(path: PathLike) -> bytes:
    checksum = xxhash.xxh3_128()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            checksum.update(block)
    return b"".join(
        xxhash.xxh3_128_digest(checksum.digest(), seed) for seed in range(N_BITS // 128)
    )
