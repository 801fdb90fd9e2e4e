"""--help, the commands that look things up, and mistyped values."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import distill
from distill.settings.flags import SETTINGS_OF, Command, flags_of
from distill.settings.listing import settings_of
from tests.helpers import QUICK, ROOT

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
TYPOS = {
    "student --kl sideways": "sideways",
    "student --steps lots": "lots",
    "student --hidden 8,x": "8,x",
    "student --set optim.lrr=1": "optim.lr",
    "student --set learning_rate=1": "optim.lr",
    "student --teacher pretrained:Hoper-v5": "Hopper-v5",
    "train-teacher --env Hoper-v5": "Hopper",
    "train-teacher --algo pop": "ppo",
    "train-teacher --sweep optim.lr=[1e-3,fast]": "optim.lr",
    "shrink --target cortex-m4": "cortex-m4f",
    "export pretrained:Hopper-v5 --out hopper.onx": ".onnx",
    "evaluate pretrained:Hopper-v5 --video film.mov": ".mp4",
}


@pytest.mark.parametrize("command", FUNCTIONS)
def test_a_commands_flags_are_its_functions_keywords(command):
    keywords = inspect.signature(getattr(distill, FUNCTIONS[command])).parameters
    assert {flag.keyword for flag in flags_of(command)} == keywords.keys() - {"callback"}


@pytest.mark.parametrize("command", Command)
def test_help_fits_a_screen_and_has_an_example(cli, command):
    text = cli(command, "--help").out
    lines = text.splitlines()
    assert len(lines) <= 50 and max(map(len, lines)) <= 100
    assert f"Example: distill {command}" in text
    assert (f"distill settings {command}" in " ".join(text.split())) == (command in SETTINGS_OF)
    assert not re.search(r"<\w|\[\[|list\[|INTEGER|FLOAT", text)


def test_help_gives_the_defaults_that_a_run_takes(cli):
    text = " ".join(cli("student", "--help").out.split())
    assert "[default: 200k, or by task]" in text and "[default: ts]" in text
    assert settings_of(Command.STUDENT)["steps"].default == 200_000


@pytest.mark.slow
def test_help_and_typos_do_not_wait_for_torch():
    script = f"""
import sys
from click.testing import CliRunner
from distill.cli.main import app
assert CliRunner().invoke(app, ["student", "--help"]).exit_code == 0
for line, word in {TYPOS!r}.items():
    result = CliRunner().invoke(app, line.split())
    assert result.exit_code == 2 and word in result.stderr, (line, result.output)
    assert "torch" not in sys.modules, line
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_settings_lists_the_keys_of_one_command(cli):
    assert cli("settings", "shrink", "keep", "--json").json["shrink.keep"]["default"] == 0.95
    assert "shrink.keep" not in cli("settings", "student", "--json").json
    assert "env = (the policy's)" in cli("settings", "export").out
    cli("settings", "student", "nonsense").refused("nonsense")
    cli("settings", "curves").refused("student")


def test_manual_shows_a_page_as_it_is(cli):
    assert cli("manual", "score").out.strip() == (ROOT / "docs/score.md").read_text().strip()
    assert "tutorial" in cli("manual").out
    assert cli("manual", "docs/score.md").out == cli("manual", "score").out
    cli("manual", "tutoral").refused("tutorial")
    cli("manual", "../README").refused("no page")


def test_examples_leaves_an_edited_file_alone(cli):
    assert "examples/dog/config.yaml" in cli("examples", "--json").json["files"]
    Path("examples/cart.py").write_text("mine")
    Path("examples/awr.py").unlink()
    assert cli("examples", "--json").json["files"] == ["examples/awr.py"]
    assert Path("examples/cart.py").read_text() == "mine"


def test_a_run_records_the_version_in_the_changelog():
    run = distill.train_teacher("Pendulum-v1", steps=64, settings=QUICK)
    newest = re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1]
    assert run.summary["versions"]["distill"] == distill.__version__ == newest
