"""Copies of the bundled robot's files, to change."""

import re
import shutil
from pathlib import Path

from distill.settings.task_files import task_path

BUNDLED = task_path("quadruped")
JOINTS = re.findall(r'<position joint="(\w+)"', BUNDLED.with_suffix(".xml").read_text())


def replace_in(file, *pairs):
    text = Path(file).read_text()
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new)
    Path(file).write_text(text)


def robot(*pairs, xml=()):
    """robot.toml, with each old text in `pairs` replaced by the next; `xml` changes its model."""
    shutil.copyfile(BUNDLED, "robot.toml")
    shutil.copyfile(BUNDLED.with_suffix(".xml"), "quadruped.xml")
    replace_in("robot.toml", *pairs)
    replace_in("quadruped.xml", *xml)
    return Path("robot.toml")
