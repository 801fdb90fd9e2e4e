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
from distill.settings.schema import (
    CheckSettings,
    ExportSettings,
    RecordSettings,
    ReportSettings,
    RobotCheckSettings,
    Settings,
    ShrinkSettings,
    StudentSettings,
    Table,
    TeacherSettings,
)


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
    SETTINGS = "settings"
    MANUAL = "manual"
    EXAMPLES = "examples"


# What --set may change. `resume` takes the settings of its run.
SETTINGS_OF: dict[Command, type[Settings]] = {
    Command.TRAIN_TEACHER: TeacherSettings,
    Command.STUDENT: StudentSettings,
    Command.SHRINK: ShrinkSettings,
    Command.EVALUATE: CheckSettings,
    Command.CHECK: RobotCheckSettings,
    Command.RECORD: RecordSettings,
    Command.GENERATE: Settings,
    Command.EXPORT: ExportSettings,
    Command.REPORT: ReportSettings,
}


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
    default: str = ""  # in words, where its setting's own default would not tell it
    choices: tuple[str, ...] = ()  # where it has no setting to check its value

    @property
    def name(self) -> str:
        """As it is typed."""
        if self.is_positional:
            return self.placeholder
        return f"--{self.spelling or self.keyword.replace('_', '-')}"


TRAIN_TEACHER, STUDENT, SHRINK = Command.TRAIN_TEACHER, Command.STUDENT, Command.SHRINK
RESUME, CURVES, INSPECT, REPORT = Command.RESUME, Command.CURVES, Command.INSPECT, Command.REPORT
EVALUATE, RECORD, GENERATE = Command.EVALUATE, Command.RECORD, Command.GENERATE
EXPORT, CHECK, COMPARE = Command.EXPORT, Command.CHECK, Command.COMPARE
SETTINGS, MANUAL, EXAMPLES = Command.SETTINGS, Command.MANUAL, Command.EXAMPLES
_DISTILLING = (STUDENT, SHRINK)
_STARTING = (TRAIN_TEACHER, *_DISTILLING)
_PLAYING = (EVALUATE, RECORD, GENERATE, EXPORT)
_COMPUTING = (*_STARTING, RESUME, *_PLAYING, REPORT, CHECK)

_ROBUST: dict[str, Any] = {"setting": "robust.enabled", "kind": bool, "has_negation": True}
_POLICY = "A run, a policy's file, file.py:name or pretrained:ENV."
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
    Flag("runs", "[RUN]...", "Runs, or folders of them. With none, the latest run.", [CURVES],
         kind=Path, is_positional=True, repeats=True),
    Flag("runs", "[RUN]...", "Runs, or folders of them. With none, it lists the runs here.",
         [COMPARE], kind=Path, is_positional=True, repeats=True),
    Flag("of", "COMMAND", "The command whose settings to list.", [SETTINGS], **_ARGUMENT,
         choices=tuple(SETTINGS_OF)),
    Flag("word", "[WORD]", "Only those with this in their key or meaning.", [SETTINGS],
         is_positional=True),
    Flag("page", "[PAGE]", "The page to show. With none, it lists them.", [MANUAL],
         is_positional=True),
    Flag("teacher", "POLICY", f"{_POLICY} For several, repeat it or quote a pattern.", _DISTILLING,
         repeats=True, default="your newest"),
    Flag("teacher", "POLICY", "The run's teacher, if it has moved.", [RESUME], repeats=True),
    Flag("teacher", "POLICY", "What --robust scores against.", [EVALUATE], repeats=True,
         default="the run's"),
    Flag("teacher", "POLICY", "To score against.", [EXPORT, REPORT], repeats=True,
         default="the run's"),
    Flag("env", "ENV", _ENV, [TRAIN_TEACHER], default=TeacherSettings().env),
    Flag("env", "ENV", _ENV, [INSPECT, RECORD, GENERATE], default="the policy's"),
    Flag("env", "ENV", _ENV, _DISTILLING, repeats=True, default="the teacher's"),
    Flag("env", "ENV", _ENV, [EVALUATE, EXPORT, REPORT], repeats=True, default="the policy's"),
    Flag("env", "ENV", "The run's environment, if it has moved.", [RESUME], repeats=True),
    Flag("env", "TASK.toml", "The robot's task file.", [CHECK], default="the policy's"),
    Flag("model", "FILE", "An MJCF or URDF: make the task file, from the config beside the policy.",
         [CHECK], kind=Path),
    Flag("normalizer", "FILE|none", _NORMALIZER, _DISTILLING, "student.normalizer",
         default="beside it"),
    Flag("normalizer", "FILE|none", _NORMALIZER, [*_PLAYING, INSPECT], default="beside it"),
    Flag("assume", "KEY=VALUE", "What a policy's file does not say; repeatable.",
         [*_COMPUTING, INSPECT], "assume", repeats=True),
    Flag("network", "FILE.py:NAME", "The student's own network, if it has one.",
         [EVALUATE, RECORD, EXPORT, REPORT, INSPECT], "assume.network"),
    Flag("network", "FILE.py:NAME", "The student's own network, if it has moved.", [RESUME],
         "student.network"),

    # Training.
    Flag("algo", "NAME", f"{', '.join(algorithms())} or file.py:Class.", [TRAIN_TEACHER], "algo"),
    Flag("demos", "FILE", "Reference motion, molecules or graphs.", [TRAIN_TEACHER], "demos", Path),
    Flag("kl", "ts|st", "ts is KL(teacher ‖ student), st the reverse; ts,st trains a run each.",
         [STUDENT], "student.kl"),
    Flag("keep", "SCORE", "The score to keep.", [SHRINK], "shrink.keep", float),
    Flag("seconds", "S", "Stop after about this long, with the best that it can confirm.", [SHRINK],
         "shrink.seconds", float, default="no limit"),
    Flag("observe", "0:8,12", "Indices, ranges or keys to see.", _DISTILLING, "sensors.observe",
         default="all"),
    Flag("without", "NAME,NAME", "Sensors that the student lacks.", _DISTILLING, "sensors.without"),
    Flag("dataset", "FILE", "Learn from logged steps instead.", [STUDENT], "dataset.file", Path),
    Flag("finetune", "STEPS", "Then continue with PPO.", [STUDENT], "finetune.steps", default="0"),
    Flag("finetune", "STEPS", "Steps of PPO in each round; 0 never uses the reward.", [SHRINK],
         "finetune.steps"),
    Flag("robust", "", "Train and score under pushes, delays and noise; a robot on stairs too.",
         _DISTILLING, **_ROBUST, default="on for a task file"),
    Flag("steps", "N", "Environment steps in all.", [TRAIN_TEACHER, STUDENT], "steps"),
    Flag("steps", "N", "Steps to distil each size.", [SHRINK], "steps"),
    Flag("steps", "N", "A new total of steps.", [RESUME], "steps"),
    Flag("seconds", "S", "A search's new total of time, with what it has spent.", [RESUME],
         kind=float),
    Flag("from_step", "STEP", "Branch from a kept checkpoint.", [RESUME], spelling="from"),
    Flag("hidden", "64,64", "Hidden layers; 0 is a linear policy. Repeat it for a run each.",
         [TRAIN_TEACHER, STUDENT], "policy.hidden", repeats=True),
    Flag("hidden", "64,64", "The first size to try.", [SHRINK], "policy.hidden"),
    Flag("network", "FILE.py:NAME", "Your own torch module: NAME(inputs, outputs).", [STUDENT],
         "student.network"),
    Flag("memory", "none|gru|lstm", "A recurrent cell.", _STARTING, "policy.memory"),
    Flag("seed", "S", "1,2,3 trains a run each.", [TRAIN_TEACHER, STUDENT], "seed", default="0"),
    Flag("seed", "S", "Random seed.", [SHRINK], "seed", default="0"),
    Flag("sweep", "'KEY=[A, B]'", "A run for each value of a setting; repeatable.",
         [TRAIN_TEACHER, STUDENT], repeats=True),

    # What is written.
    Flag("out", "DIR", "A new folder for the run.", [TRAIN_TEACHER], kind=Path,
         default="in teachers/"),
    Flag("out", "DIR", "A new folder for the run.", _DISTILLING, kind=Path, default="in runs/"),
    Flag("out", "DIR", "A new folder for the branch of --from.", [RESUME], kind=Path),
    Flag("out", "DIR", "A new folder for them.", [EXAMPLES], kind=Path, default="examples"),
    Flag("out", "FILE", "A .png, .pdf, .svg or .csv.", [CURVES], kind=Path, default="the terminal"),
    Flag("out", "FILE", "Write the table as .md, .csv or .tex.", [COMPARE], kind=Path),
    Flag("out", "FILE", "A .npz, a Minari NAME-v0, or observations (.dat).", [RECORD], **_OUT_FILE),
    Flag("out", "FILE.csv", "A row for each sample.", [GENERATE], **_OUT_FILE),
    Flag("out", "FILE", ".onnx, .pt (TorchScript) or .h (C).", [EXPORT], **_OUT_FILE),
    Flag("out", "FILE.html", "The page.", [REPORT], kind=Path, default="RUN/report.html"),
    Flag("out", "FILE.toml", "For the task file that is made, or mended.", [CHECK], kind=Path),
    Flag("video", "FILE", "Film the commands: .mp4, .webm or .gif.", [CHECK], kind=Path),
    Flag("video", "FILE", "Film the first episode: .mp4, .webm or .gif.", [EVALUATE], kind=Path),
    Flag("render", "", "Show the first episode in a window.", [EVALUATE], kind=bool),
    Flag("draw", "FILE.png", "Draw the best as a grid.", [GENERATE], kind=Path),
    Flag("overwrite", "", "Replace a file that this command did not write.",
         [CURVES, COMPARE, *_PLAYING, REPORT, CHECK], kind=bool),
    Flag("metric", "NAME", "A column of metrics.csv, or a pattern; repeatable.", [CURVES],
         repeats=True, default="return and KL"),
    Flag("x", "steps|seconds", "The horizontal axis.", [CURVES], default="steps"),
    Flag("smooth", "N", "Average over this many iterations.", [CURVES], kind=int, default="1"),
    Flag("label", "TEXT", "A name for each curve in turn; repeatable.", [CURVES], repeats=True,
         default="the settings that differ"),
    Flag("title", "TEXT", "The figure's title; '' for none.", [CURVES], default="the task"),
    Flag("size", "7x3", "The figure's width and height, in inches.", [CURVES],
         default="to fit its panels"),
    Flag("reach", "SCORE", "Count the steps to this score.", [COMPARE], kind=float, default="0.9"),

    # The exported file.
    Flag("name", "NAME", "The prefix of C names.", [EXPORT], default="the file's"),
    Flag("input_names", "obs,h", "ONNX: the observation's name, then the state's.", [EXPORT]),
    Flag("output_names", "act,h", "ONNX: the action's name, then the state's.", [EXPORT]),
    Flag("batch", "1|any", "ONNX.", [EXPORT], default="the teacher's; for a robot, 1",
         choices=("1", "any")),
    Flag("opset", "N", "ONNX.", [EXPORT], kind=int, default="the lowest that serves"),
    Flag("full_input", "", "Take all of the teacher's input, used or not.", [EXPORT], kind=bool),
    Flag("used_input", "", "Take only the inputs that a search chose.", [EXPORT], kind=bool),
    Flag("controller", "", "ONNX from a robot's sensors to joint targets.", [EXPORT], kind=bool),
    Flag("int8", "", "ONNX with int8 weights and activations.", [EXPORT], kind=bool),
    Flag("integer", "", "C with no floating point.", [SHRINK, EXPORT], "integer.enabled", bool),
    Flag("target", "CORE", "cortex-m0plus, cortex-m4f, cortex-m7 or rv32imc: measure the C there.",
         [SHRINK, EXPORT], "target.name"),
    Flag("flash", "8KB", "The most flash on the target.", [SHRINK], "shrink.flash"),
    Flag("instructions", "N", "The most instructions for one action.", [SHRINK],
         "shrink.instructions"),

    # Playing and scoring.
    Flag("robust", "", "Score it under disturbances too.", [EVALUATE], **_ROBUST, default="off"),
    Flag("robust", "", "Under disturbances too.", [EXPORT], **_ROBUST, default="as the run"),
    Flag("robust", "", "Judge it by its worst disturbance, or play none.", [REPORT], **_ROBUST,
         default="as the run"),
    Flag("episodes", "N", "Episodes to play.", [EVALUATE, RECORD], "eval.episodes"),
    Flag("episodes", "N", "Episodes to play.", [EXPORT], "eval.episodes",
         default="100, or by task"),
    Flag("episodes", "N", "Episodes to play.", [REPORT], "eval.episodes", default="the run's"),
    Flag("count", "N", "Samples to draw.", [GENERATE], "eval.episodes", default="100"),
    Flag("seed", "S", "Episode i starts from seed S + i.", [EVALUATE, CHECK], "eval.seed",
         default="0"),
    Flag("seed", "S", "Episode i starts from seed S + i.", [RECORD], "eval.seed",
         default="one that no score uses"),
    Flag("seed", "S", "Random seed.", [GENERATE], "eval.seed", default="0"),
    Flag("stochastic", "", "Sample the actions.", [EVALUATE, RECORD], kind=bool),
    Flag("min_score", "S", "Write nothing below this score, whatever its interval.", [EXPORT],
         kind=float, default="a search's --keep, or 0.95"),
    Flag("min_score", "S", "Exit 1 below this score.", [REPORT], kind=float),
    Flag("min_success", "R", "The least share of episodes that must succeed.", [SHRINK],
         "shrink.min_success", float),
    Flag("min_success", "R", "The least share of episodes that must succeed.", [EXPORT, REPORT],
         kind=float),

    # Settings, and computing.
    Flag("config", "FILE", "Settings, in TOML.", _STARTING, kind=Path),
    Flag("settings", "KEY=VALUE", "One setting; repeatable.", _COMPUTING, spelling="set",
         repeats=True),
    Flag("threads", "N", "CPU threads.", [each for each in _COMPUTING if each != RESUME], "threads",
         default="all"),
    Flag("threads", "N", "CPU threads.", [RESUME], "threads", default="the run's"),
    Flag("device", "NAME", "cpu, cuda, …", _STARTING, "device"),
    Flag("device", "NAME", "cpu, cuda, …", [RESUME], "device", default="the run's"),
    Flag("workers", "N", "Processes that train together.", [TRAIN_TEACHER, STUDENT], "workers"),
    Flag("workers", "N", "Processes that train together.", [RESUME], "workers",
         default="the run's"),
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
