"""What comes with distill besides its code: pretrained teachers, the manual and the examples."""

from pathlib import Path

_PACKAGE = Path(__file__).parent


def _folder(in_checkout: str) -> Path:
    """The wheel has these inside the package. pyproject.toml puts them there."""
    in_wheel = _PACKAGE / Path(in_checkout).name
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / in_checkout


TEACHERS, MANUAL, EXAMPLES = _folder("teachers/pretrained"), _folder("docs"), _folder("examples")
