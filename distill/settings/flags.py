"""Every flag, declared once: its help, the commands that take it, and the setting that it sets.

Each is also a keyword of its commands' Python functions. A flag whose help or meaning differs
between commands has an entry for each meaning. --help lists them in this order.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from distill.settings.registry import algorithms
from distill.settings.schema import Table


class Command(StrEnum):
    TRAIN_TEACHER = "train-teacher"
    STUDENT = "student"
    SHRINK = "shrink"
    RESUME = "resume"
    CURVES = "curves"
    COMPARE = "compare"
    EVALUATE = "evaluate"
    CHECK = "check"
    INSPECT = "inspect"
    RECORD = "record"
    GENERATE = "generate"
    EXPORT = "export"
    REPORT = "report"


@dataclass(frozen=True)
class Flag:
    keyword: str
    placeholder: str
    help: str  # if it is empty, --help leaves the flag out
    commands: Collection[Command]
    setting: str = ""  # its dotted key, unless the command reads the keyword itself
    # Counts are text, so that 500k and 1M are read as everywhere else. A bool is a switch.
    kind: type = str
    spelling: str = ""  # on the command line, where that differs from the keyword's
    is_positional: bool = False
    is_required: bool = False
    repeats: bool = False
    has_negation: bool = False  # a switch that --no-NAME turns off, and whose keyword may be None


TRAIN_TEACHER, STUDENT, SHRINK = Command.TRAIN_TEACHER, Command.STUDENT, Command.SHRINK
RESUME, CURVES, INSPECT, REPORT = Command.RESUME, Command.CURVES, Command.INSPECT, Command.REPORT
EVALUATE, RECORD, GENERATE = Command.EVALUATE, Command.RECORD, Command.GENERATE
EXPORT, CHECK, COMPARE = Command.EXPORT, Command.CHECK, Command.COMPARE
_DISTILLING = (STUDENT, SHRINK)
_STARTING = (TRAIN_TEACHER, *_DISTILLING)
_PLAYING = (EVALUATE, RECORD, GENERATE, EXPORT)
_COMPUTING = (*_STARTING, RESUME, *_PLAYING, REPORT, CHECK)

_ROBUST: dict[str, Any] = {"setting": "robust.enabled", "kind": bool, "has_negation": True}
_POLICY = "A run; a checkpoint, TorchScript or ONNX file; file.py:name; or pretrained:ENV."
_ENV = "A Gymnasium id, task.toml, quadruped, or file.py:name."
_NORMALIZER = "The policy's VecNormalize file."
_ARGUMENT: dict[str, Any] = {"is_positional": True, "is_required": True}
_OUT_FILE: dict[str, Any] = {"kind": Path, "is_required": True}

# fmt: off
FLAGS = (
    # What a command works on.
    Flag("policy", "POLICY", _POLICY, [*_PLAYING, CHECK], **_ARGUMENT),
    Flag("policy", "POLICY", "A policy in any form, or a robot's task file.", [INSPECT],
         **_ARGUMENT),
    Flag("run", "RUN", "A run's folder.", [REPORT], kind=Path, **_ARGUMENT),
    Flag("run", "RUN", "A run's folder, or a sweep's.", [RESUME], kind=Path, **_ARGUMENT),
    Flag("runs", "[RUN]...", "Runs, or folders of them. Default: the latest run.", [CURVES],
         kind=Path, is_positional=True, repeats=True),
    Flag("runs", "[RUN]...", "Runs, or folders of them. With none, it lists the runs here.",
         [COMPARE], kind=Path, is_positional=True, repeats=True),
    Flag("teacher", "POLICY", f"{_POLICY} Several: repeat it, or quote a pattern. Default: your "
         "newest.", _DISTILLING, repeats=True),
    Flag("teacher", "POLICY", "The run's teacher, if it has moved.", [RESUME], repeats=True),
    Flag("teacher", "POLICY", "For --robust, where the run holds no copy.", [EVALUATE],
         repeats=True),
    Flag("teacher", "POLICY", "To score against, where the run holds no copy.", [EXPORT],
         repeats=True),
    Flag("teacher", "POLICY", "The run's teacher, if it was a function.", [REPORT], repeats=True),
    Flag("env", "ENV", _ENV, [TRAIN_TEACHER, INSPECT, RECORD, GENERATE]),
    Flag("env", "ENV", _ENV, [*_DISTILLING, EVALUATE, EXPORT, REPORT], repeats=True),
    Flag("env", "ENV", "The run's environment, if it has moved.", [RESUME], repeats=True),
    Flag("env", "TASK.toml", "The robot's task file.", [CHECK]),
    Flag("model", "FILE", "An MJCF or URDF: make the task file, from the config beside the policy.",
         [CHECK], kind=Path),
    Flag("normalizer", "FILE|none", _NORMALIZER, _DISTILLING, "student.normalizer"),
    Flag("normalizer", "FILE|none", _NORMALIZER, [*_PLAYING, INSPECT]),
    Flag("assume", "KEY=VALUE", "What the policy's file does not say; repeatable.",
         [*_COMPUTING, INSPECT], "assume", repeats=True),
    Flag("network", "FILE.py:NAME", "The student's own network, if it was trained with one.",
         [EVALUATE, RECORD, EXPORT, REPORT, INSPECT], "assume.network"),
    Flag("network", "FILE.py:NAME", "The student's own network, if it has moved.", [RESUME],
         "student.network"),

    # Training.
    Flag("algo", "NAME", f"{', '.join(algorithms())} or file.py:Class (default: ppo).",
         [TRAIN_TEACHER], "algo"),
    Flag("demos", "FILE", "Reference motion, molecules or graphs.", [TRAIN_TEACHER], "demos", Path),
    Flag("kl", "ts|st", "ts is KL(teacher ‖ student), st the reverse; or both: ts,st.", [STUDENT],
         "student.kl"),
    Flag("keep", "SCORE", "The score to keep (0.95).", [SHRINK], "shrink.keep", float),
    Flag("seconds", "S", "Stop early, with the best that it can confirm.", [SHRINK],
         "shrink.seconds", float),
    Flag("observe", "0:8,12", "What the student sees: indices, ranges, keys.", _DISTILLING,
         "sensors.observe"),
    Flag("without", "NAME,NAME", "Sensors that the student lacks: it sees all but these.",
         _DISTILLING, "sensors.without"),
    Flag("dataset", "FILE", "Learn from logged steps instead.", [STUDENT], "dataset.file", Path),
    Flag("finetune", "STEPS", "Then continue with PPO.", [STUDENT], "finetune.steps"),
    Flag("finetune", "STEPS", "Steps of PPO in each round; 0 never uses the reward.", [SHRINK],
         "finetune.steps"),
    Flag("robust", "", "Train and score under pushes, delays and noise; a robot on stairs too. "
         "The default for a task file.", _DISTILLING, **_ROBUST),
    Flag("steps", "N", "Environment steps in all, such as 500k or 1M.", [TRAIN_TEACHER, STUDENT],
         "steps"),
    Flag("steps", "N", "Steps of a candidate's training. Near misses get more.", [SHRINK], "steps"),
    Flag("steps", "N", "A new total of steps.", [RESUME], "steps"),
    Flag("seconds", "S", "A search's new total of time, with what it has spent.", [RESUME],
         kind=float),
    Flag("from_step", "STEP", "Branch from a kept checkpoint.", [RESUME], spelling="from"),
    Flag("hidden", "64,64", "Hidden layers; 0 is a linear policy. Repeat it for a run each.",
         [TRAIN_TEACHER, STUDENT], "policy.hidden", repeats=True),
    Flag("hidden", "32,32", "The first size to try.", [SHRINK], "policy.hidden"),
    Flag("network", "FILE.py:NAME", "Your own torch module, made by NAME(inputs, outputs).",
         [STUDENT], "student.network"),
    Flag("memory", "none|gru|lstm", "A recurrent cell.", _STARTING, "policy.memory"),
    Flag("seed", "S", "Random seed; 1,2,3 trains a run each.", [TRAIN_TEACHER, STUDENT], "seed"),
    Flag("seed", "S", "Random seed.", [SHRINK], "seed"),
    Flag("sweep", "'KEY=[A, B]'", "A run for each value of a setting; repeatable.",
         [TRAIN_TEACHER, STUDENT], repeats=True),

    # What is written.
    Flag("out", "DIR", "A new folder for the run.", [*_STARTING, RESUME], kind=Path),
    Flag("out", "FILE", "Write a .png, .pdf, .svg or .csv.", [CURVES], kind=Path),
    Flag("out", "FILE", "Write the table as .md, .csv or .tex.", [COMPARE], kind=Path),
    Flag("out", "FILE", "A .npz, a Minari NAME-v0, or observations (.dat).", [RECORD], **_OUT_FILE),
    Flag("out", "FILE.csv", "A row for each sample.", [GENERATE], **_OUT_FILE),
    Flag("out", "FILE", "A .onnx file, TorchScript (.pt), or C (.h).", [EXPORT], **_OUT_FILE),
    Flag("out", "FILE.html", "Default: RUN/report.html.", [REPORT], kind=Path),
    Flag("out", "FILE.toml", "For the task file that is made, or mended.", [CHECK], kind=Path),
    Flag("video", "FILE", "Film the commands: .mp4, .webm or .gif.", [CHECK], kind=Path),
    Flag("video", "FILE", "Film the first episode: .mp4, .webm or .gif.", [EVALUATE], kind=Path),
    Flag("render", "", "Show the first episode in a window.", [EVALUATE], kind=bool),
    Flag("draw", "FILE.png", "Draw the best as a grid.", [GENERATE], kind=Path),
    Flag("overwrite", "", "Replace a file that is not this command's earlier output.",
         [CURVES, COMPARE, *_PLAYING, REPORT, CHECK], kind=bool),
    Flag("metric", "NAME", "A column of metrics.csv, or a pattern; repeatable.", [CURVES],
         repeats=True),
    Flag("x", "steps|seconds", "Horizontal axis (default: steps).", [CURVES]),
    Flag("smooth", "N", "Average each run over this many iterations.", [CURVES], kind=int),
    Flag("label", "TEXT", "A name for each curve in turn; repeatable.", [CURVES], repeats=True),
    Flag("title", "TEXT", "The figure's title; '' for none.", [CURVES]),
    Flag("size", "7x3", "The figure's width and height, in inches.", [CURVES]),
    Flag("reach", "SCORE", "Count the steps to this score (default: 0.9).", [COMPARE], kind=float),

    # The exported file.
    Flag("name", "NAME", "The prefix of the C names (default: the file's).", [EXPORT]),
    Flag("input_names", "obs,h_in", "ONNX: the observation's name, then the state's.", [EXPORT]),
    Flag("output_names", "action,h_out", "ONNX: the action's name, then the state's.", [EXPORT]),
    Flag("batch", "1|any", "ONNX (default: the teacher's; for a robot, 1).", [EXPORT]),
    Flag("opset", "N", "ONNX (default: the lowest that serves).", [EXPORT], kind=int),
    Flag("full_input", "", "Take all of the teacher's input, used or not.", [EXPORT], kind=bool),
    Flag("used_input", "", "Take only the inputs that a search chose.", [EXPORT], kind=bool),
    Flag("controller", "", "ONNX from a robot's sensors to joint targets.", [EXPORT], kind=bool),
    Flag("int8", "", "ONNX with int8 weights and activations.", [EXPORT], kind=bool),
    Flag("integer", "", "C with no floating point.", [SHRINK, EXPORT], "integer.enabled", bool),
    Flag("target", "CORE", "Measure on cortex-m0plus, cortex-m4f, cortex-m7 or rv32imc.",
         [SHRINK, EXPORT], "target.name"),
    Flag("flash", "8KB", "The most flash on the target.", [SHRINK], "shrink.flash"),
    Flag("instructions", "N", "The most instructions for one action.", [SHRINK],
         "shrink.instructions"),

    # Playing and scoring.
    Flag("robust", "", "Score it under disturbances too, or not.", [EVALUATE, EXPORT], **_ROBUST),
    Flag("robust", "", "Judge it by its worst disturbance, or play none.", [REPORT], **_ROBUST),
    Flag("episodes", "N", "Episodes to play (default: 50).", [EVALUATE], "eval.episodes"),
    Flag("episodes", "N", "Episodes to record (default: 50).", [RECORD], "eval.episodes"),
    Flag("episodes", "N", "Episodes to play.", [EXPORT, REPORT], "eval.episodes"),
    Flag("count", "N", "Samples to draw (default: 100).", [GENERATE], "eval.episodes"),
    Flag("seed", "S", "Episode i starts from seed S + i.", [EVALUATE, RECORD, CHECK], "eval.seed"),
    Flag("seed", "S", "Random seed.", [GENERATE], "eval.seed"),
    Flag("stochastic", "", "Sample the actions.", [EVALUATE, RECORD], kind=bool),
    Flag("min_score", "S", "Write nothing below this score (default: the run's keep, or 0.95).",
         [EXPORT], kind=float),
    Flag("min_score", "X", "Exit 1 if the score is lower.", [REPORT], kind=float),
    Flag("min_success", "R", "The least share of episodes that must succeed.", [SHRINK],
         "shrink.min_success", float),
    Flag("min_success", "R", "The least share of episodes that must succeed.", [EXPORT, REPORT],
         kind=float),

    # Settings, and computing.
    Flag("config", "FILE", "Settings, in TOML.", _STARTING, kind=Path),
    Flag("settings", "KEY=VALUE", "One setting; repeatable.", _COMPUTING, spelling="set",
         repeats=True),
    Flag("threads", "N", "CPU threads (default: all available).", _COMPUTING, "threads"),
    Flag("device", "NAME", "cpu, cuda, …", [*_STARTING, RESUME], "device"),
    Flag("workers", "N", "Ranks to train on, as processes here.", [TRAIN_TEACHER, STUDENT, RESUME],
         "workers"),
    Flag("workers", "N", "", [SHRINK], "workers"),  # a search accepts only 1
)
# fmt: on


def flags_of(command: Command) -> list[Flag]:
    return [flag for flag in FLAGS if command in flag.commands]


def flag_settings(command: Command, arguments: Mapping[str, Any]) -> Table:
    """From the `locals()` of a command's function, those that are settings, by dotted key."""
    given = {}
    for flag in flags_of(command):
        value = arguments.get(flag.keyword)
        # A switch that is off is as one that is left out, so that a config still counts.
        if flag.setting and value is not None and (value is not False or flag.has_negation):
            given[flag.setting] = value
    # An empty list observes nothing, which is refused, and lacks nothing.
    for key, if_empty in {"sensors.observe": ",", "sensors.without": ""}.items():
        view = given.get(key)
        if view is not None and not isinstance(view, str):
            indices = view if hasattr(view, "__iter__") else [view]
            given[key] = ",".join(map(str, indices)) or if_empty
    return given
