"""What a file that is handed on may hold."""

import shlex

import pytest

from distill.sharing import WITHHELD, is_withheld, shareable, without_folders


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("/home/ann/secret/cart.py:make", "cart.py:make"),
        ("/home/ann/work [old]/dog.toml", "dog.toml"),
        ("/home/ann/runs/a", "a"),
        ("For /home/ann/my secret work/m.pt, ELU is taken.", "For m.pt, ELU is taken."),
        ("logs/secret/m.pt has no ../params/agent.yaml.", "m.pt has no agent.yaml."),
        ("In /a/b/m.pt the speed is in m/s.", "In m.pt the speed is in m/s."),
        ("--teacher /a/b/t --env '/a/c d/e.toml'", "--teacher t --env 'e.toml'"),
        ("See ~/secret/m.pt", "See m.pt"),
    ],
)
def test_a_path_becomes_its_files_name(text, shared):
    assert shareable(text) == without_folders(text) == shared


@pytest.mark.parametrize("text", ["ALE/Pong-v5", "pushes of 0.5 m/s", "1 / 512", "a/b", ""])
def test_other_slashes_stay(text):
    assert shareable(text) == text


def test_a_known_path_goes_whatever_it_holds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "Ann's robot, v1.b final/model.pt"
    (tmp_path / name).parent.mkdir()
    (tmp_path / name).touch()
    for path in (name, str(tmp_path / name)):
        assert shareable(f"In {path}, ELU is taken.", [name]) == "In model.pt, ELU is taken."
        assert shareable(f"Pass {shlex.quote(path)}", [name]) == "Pass 'model.pt'"


def test_arguments_keep_their_names_alone():
    source = {
        "env": "/home/ann/dog.toml",
        "env_kwargs": {"token": "hunter2", "command": {"x": [0, 7]}},
        "env_wrappers": ["ClipAction", {"name": "/home/ann/w.py:Log", "port": 8123}],
        "task": {"command.x": [0, 7], "control_hz": 50},
    }
    shared = shareable({"cases": [source]})["cases"][0]
    assert shared == {
        "env": "dog.toml",
        "env_kwargs": {"token": WITHHELD, "command": WITHHELD},
        "env_wrappers": ["ClipAction", {"name": "w.py:Log", "port": WITHHELD}],
        "task": {"control_hz": 50},
    }
    assert list(map(is_withheld, shared["env_wrappers"])) == [False, True]


def test_arguments_leave_sentences_and_commands():
    settings = {"env_kwargs": {"token": "hunter2"}}
    assert shareable("It refused hunter2.", settings) == f"It refused {WITHHELD}."
    flags = ["env_kwargs.pin=1234", "env_kwargs.name=Ann's dog", 'env_wrappers=[{key = "k"}]']
    command = shlex.join(word for flag in flags for word in ("--set", flag))
    assert shlex.split(shareable(command))[1::2] == [
        f"{key}={WITHHELD}" for key in ("env_kwargs.pin", "env_kwargs.name", "env_wrappers")
    ]
