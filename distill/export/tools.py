"""The programs and packages that an export needs, asked for before any work is done."""

from distill.errors import InputError
from distill.export.request import Format
from distill.export.runners import require_compiler
from distill.export.target import why_unavailable
from distill.extras import onnx_runtime, require


def require_tools(kind: Format, core: str) -> None:
    if kind is Format.ONNX:
        require("onnx", "onnx", "exporting ONNX")
        onnx_runtime("exporting ONNX")
    elif kind is Format.C:
        require_compiler()
        require_target(core)


def require_target(core: str) -> None:
    why = None if core == "none" else why_unavailable(core)
    if why:
        raise InputError(
            f"the header is to be checked on {core}, and {why}\n"
            "To check it on this machine alone, pass --target none."
        )
