"""Optional dependencies."""

import os
from importlib import import_module
from typing import Any

from distill.errors import InputError

_PACKAGES = {
    "atari": "ale-py opencv-python-headless",
    "graphs": "rdkit networkx",
    "logs": "h5py pyarrow",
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


def onnx_runtime(purpose: str) -> Any:
    """The module `onnxruntime`, with its telemetry off. Import it nowhere else."""
    # It reads this as it starts, and then stores no device id and uploads nothing.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = require("onnxruntime", "onnx", purpose)
    runtime.disable_telemetry_events()  # for the Windows builds that ignore the variable
    return runtime
