"""Optional dependencies."""

from importlib import import_module
from typing import Any

from distill.errors import InputError

_PACKAGES = {
    "graphs": "rdkit networkx",
    "onnx": "onnx onnxruntime",
    "tensorboard": "tensorboard",
    "video": "imageio-ffmpeg pygame-ce",
}


def require(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f"{purpose} needs the `{extra}` extra. Install it with: pip install {_PACKAGES[extra]}"
        ) from None
