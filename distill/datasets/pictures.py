"""Columns that hold a PNG or JPEG file for each step."""

import io
import warnings
from collections.abc import Iterable

import numpy as np
from PIL import Image

from distill.arrays import Array
from distill.datasets.logs import Budget
from distill.errors import InputError
from distill.settings.schema import MAX_SIZE

_FORMATS = ("PNG", "JPEG")  # some of Pillow's other readers start programs


def is_jpeg(content: bytes) -> bool:
    return content.startswith(b"\xff\xd8\xff") and content.endswith(b"\xff\xd9")


def decode(place: str, files: Iterable[bytes | None], count: int, budget: Budget) -> Array:
    """`count` pictures as [count, height, width], and then channels unless they are grey."""
    frames = np.zeros(0, np.uint8)
    for row, content in enumerate(files):
        picture = _opened(f"{place}[{row}]", content)
        bands = len(picture.getbands())
        shape = (picture.height, picture.width, bands)[: 2 if bands == 1 else 3]
        if row == 0:
            budget.spend(4 * count * picture.height * picture.width * bands)
            frames = np.empty((count, *shape), np.asarray(picture).dtype)
        if shape != frames.shape[1:]:
            raise InputError(
                f"{place}[{row}] is a picture of shape {shape}, and the first is "
                f"{frames.shape[1:]}. Save all at one size."
            )
        frames[row] = np.asarray(picture)
    return frames


def _opened(place: str, content: bytes | None) -> Image.Image:
    """With only its header read."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # ours is lower
            picture = Image.open(io.BytesIO(content or b""), formats=_FORMATS)
    except Image.UnidentifiedImageError:
        raise InputError(
            f"{place} holds no PNG or JPEG picture. Save the pictures inside the file, or name "
            "other columns with --set dataset.observations=NAME,NAME."
        ) from None
    if picture.height * picture.width * len(picture.getbands()) > MAX_SIZE:
        raise InputError(
            f"{place} is a picture of {picture.width} × {picture.height}, which passes the limit "
            f"of {MAX_SIZE:,} numbers for an observation. Scale the pictures down."
        )
    return picture
