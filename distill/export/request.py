"""The kind of file that an export's flags ask for, before any policy is read."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from distill.errors import InputError
from distill.export.c_header import identifier
from distill.export.onnx.names import Names
from distill.export.onnx.writing import HIGHEST_OPSET, LOWEST_OPSET

ANY_BATCH = "any"


class Format(Enum):
    ONNX = "onnx"
    TORCHSCRIPT = "torchscript"
    C = "c"


_BY_SUFFIX = {".onnx": Format.ONNX, ".pt": Format.TORCHSCRIPT, ".h": Format.C}


@dataclass(frozen=True)
class Request:
    path: Path
    name: str | None = None
    input_names: Names = None
    output_names: Names = None
    batch: int | str | None = None
    opset: int | None = None
    full_input: bool = False
    controller: bool = False
    int8: bool = False
    used_input: bool = False

    def __post_init__(self) -> None:
        self._refuse_other_formats_flags()
        if self.format is Format.C:
            identifier(self.path, self.name)
        if str(self.batch) not in ("None", "1", ANY_BATCH):
            raise InputError(f"--batch is 1 or {ANY_BATCH}, not {self.batch!r}.")
        if self.opset is not None and self.opset not in range(LOWEST_OPSET, HIGHEST_OPSET + 1):
            raise InputError(
                f"--opset must be from {LOWEST_OPSET} to {HIGHEST_OPSET}, not {self.opset!r}."
            )
        if self.full_input and self.used_input:
            raise InputError("--full-input and --used-input are opposites. Give one.")
        if self.is_onnx_controller and (self.has_names or self.full_input):
            raise InputError(
                "with --controller the file takes sensors, under their own names, and no "
                "observation. Leave out --input-names, --output-names and --full-input."
            )

    @property
    def format(self) -> Format:
        return _BY_SUFFIX[self.path.suffix.lower()]

    @property
    def c_name(self) -> str | None:
        return identifier(self.path, self.name) if self.format is Format.C else None

    @property
    def has_names(self) -> bool:
        return self.input_names is not None or self.output_names is not None

    @property
    def is_onnx_controller(self) -> bool:
        return self.controller and self.format is Format.ONNX

    def _refuse_other_formats_flags(self) -> None:
        if self.format is not Format.C and self.name is not None:
            raise InputError(
                "--name is the prefix of a C header's names. Leave it out for ONNX and TorchScript."
            )
        if self.format is Format.ONNX:
            return
        is_header = self.format is Format.C
        instead = " For a header, use --name." if is_header else " Leave them out."
        if self.has_names:
            raise InputError(f"--input-names and --output-names are for ONNX.{instead}")
        if self.batch is not None or self.opset is not None:
            raise InputError("--batch and --opset are for ONNX. Leave them out.")
        if self.int8:
            raise InputError("--int8 is for ONNX. For a header with int8 weights, pass --integer.")
        if self.controller and not is_header:
            raise InputError("a controller is written as C or ONNX: --out FILE.h, or FILE.onnx.")
