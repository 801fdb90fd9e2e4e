"""The commands that the manual shows are commands of today's program."""

import inspect
import re
import shlex
import subprocess
import sys

import pytest

import distill
from distill.cli.main import app
from distill.settings.flags import Command, flags_of
from distill.settings.resolve import COMMANDS, fields
from distill.settings.schema import RobotCheckSettings
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FUNCTIONS = {
    Command.TRAIN_TEACHER: "train_teacher",
    Command.STUDENT: "train_student",
    Command.SHRINK: "shrink",
    Command.RESUME: "resume",
    Command.EVALUATE: "evaluate",
    Command.CHECK: "check",
    Command.EXPORT: "export_policy",
    Command.REPORT: "report",
}


def commands_in(page):
    for block in re.findall(r"```(?:sh|bash|console)\n(.*?)```", page.read_text(), re.S):
        for line in block.replace("\\\n", " ").splitlines():
            if line.startswith(("distill ", "$ distill ")):
                words = shlex.split(re.split(r" [|>&]", line)[0], comments=True)
                yield words[words.index("distill") + 1 :]


def test_every_command_in_the_manual_parses_and_names_real_settings():
    commands = [words for page in PAGES for words in commands_in(page)]
    assert len(commands) > 50
    known = {key for kind in (*COMMANDS, RobotCheckSettings) for key in fields(kind)}
    for name, *arguments in commands:
        given = app.commands[name].make_context(name, arguments).params
        for pair in given.get("settings", ()):
            key = pair.partition("=")[0]
            is_a_users_method = ".py" in (given.get("algo") or "")
            assert {key, key.partition(".")[0]} & known or is_a_users_method, (name, key)


def test_every_name_in_the_manual_is_in_the_package():
    text = "".join(page.read_text() for page in PAGES)
    names = set(re.findall(r"(?<![\w./-])distill\.([A-Za-z]\w*)\b(?!\.)", text))
    assert len(names) > 10 and not {name for name in names if not hasattr(distill, name)}


@pytest.mark.parametrize("command", FUNCTIONS)
def test_a_commands_flags_are_its_functions_keywords(command):
    keywords = inspect.signature(getattr(distill, FUNCTIONS[command])).parameters
    assert {flag.keyword for flag in flags_of(command)} == keywords.keys() - {"callback"}


@pytest.mark.parametrize("command", Command)
def test_help_fits_a_screen(cli, command):
    lines = cli(command, "--help").out.splitlines()
    assert len(lines) <= 50 and max(map(len, lines)) <= 100


def test_help_does_not_wait_for_torch():
    script = "import sys, distill.cli.main; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
