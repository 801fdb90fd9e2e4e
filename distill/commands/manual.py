"""The manual and the examples, for those who have distill without its repository."""

import shutil
from pathlib import Path

from distill import bundled
from distill.errors import InputError, did_you_mean
from distill.files import writing

_CONTENTS = "README"


def manual_page(name: str | None = None) -> Path:
    """Without a name, the table of contents."""
    pages = {path.stem: path for path in sorted(bundled.MANUAL.glob("*.md"))}
    contents = pages.pop(_CONTENTS)
    if name is None:
        return contents
    name = Path(name).stem  # as a link gives it, with its folder and suffix
    if name not in pages:
        raise InputError(
            f"the manual has no page {name!r}.{did_you_mean(name, pages)} "
            f"It has: {', '.join(pages)}."
        )
    return pages[name]


def copy_examples(out: Path) -> list[Path]:
    """Files that are there already stay as they are. Gives those that it wrote."""
    written = []
    for source in sorted(bundled.EXAMPLES.rglob("*")):
        target = out / source.relative_to(bundled.EXAMPLES)
        if source.is_file() and "__pycache__" not in source.parts and not target.exists():
            with writing(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, target)
            written.append(target)
    return written
