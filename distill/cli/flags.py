"""Every flag, defined once. A command lists those that it takes, by name."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option
from typer.core import TyperCommand

from distill.errors import InputError
from distill.settings.registry import algorithms
from distill.settings.values import toml_value

_POLICY = "A run; a checkpoint, TorchScript or ONNX file; file.py:name; or pretrained:ENV."
_ARGUMENTS = {
    "policy": (str, "POLICY", _POLICY),
    "run": (Path, "RUN", "A run's folder."),
    "runs": (list[Path] | None, "[RUN]...", "Default: the latest run."),
}
# Counts are text, so that 500k and 1M are read as everywhere else. A bool is a switch.
_OPTIONS: dict[str, tuple[Any, str, str]] = {
    "teacher": (
        str,
        "POLICY",
        f"{_POLICY} Several: repeat it, or quote a pattern. Default: your newest.",
    ),
    "env": (str, "ENV", "A Gymnasium id, task.toml, quadruped, or file.py:name."),
    "normalizer": (str, "FILE|none", "The policy's VecNormalize file."),
    "assume": (list[str], "KEY=VALUE", "What the policy's file does not say; repeatable."),
    "algo": (str, "NAME", f"{', '.join(algorithms())} or file.py:Class (default: ppo)."),
    "demos": (Path, "FILE", "Reference motion, molecules or graphs."),
    "kl": (str, "ts|st", "ts is KL(teacher ‖ student), st the reverse."),
    "observe": (str, "0:8,12", "What the student sees: indices, ranges, keys."),
    "dataset": (Path, "FILE", "Learn from a .npz or CSV instead."),
    "finetune": (str, "STEPS", "Then continue with PPO."),
    "robust": (bool, "", "Train and score under pushes, delays and noise."),
    "keep": (float, "SCORE", "The score to keep (0.95)."),
    "seconds": (float, "S", "The time budget (270; with --robust, 420)."),
    "from": (str, "STEP", "Branch from a kept checkpoint."),
    "steps": (str, "N", "Environment steps in all, such as 500k or 1M."),
    "hidden": (str, "64,64", "Hidden layers; 0 is a linear policy."),
    "memory": (str, "none|gru|lstm", "A recurrent cell."),
    "seed": (str, "S", "Random seed."),
    "out": (Path, "DIR", "A new folder for the run."),
    "config": (Path, "FILE", "Settings, in TOML."),
    "set": (list[str], "KEY=VALUE", "One setting; repeatable."),
    "threads": (str, "N", "CPU threads (default: all available)."),
    "device": (str, "NAME", "cpu, cuda, …"),
    "workers": (str, "N", "Ranks to train on, as processes here."),
    "metric": (list[str], "NAME", "A column of metrics.csv, or a pattern; repeatable."),
    "x": (str, "steps|seconds", "Horizontal axis (default: steps)."),
    "episodes": (str, "N", "Episodes to play."),
    "stochastic": (bool, "", "Sample the actions."),
    "video": (Path, "FILE", "Film the first episode: .mp4, .webm or .gif."),
    "render": (bool, "", "Show the first episode in a window."),
    "count": (str, "N", "Samples to draw (default: 100)."),
    "draw": (Path, "FILE.png", "Draw the best as a grid."),
    "name": (str, "NAME", "The prefix of the C names (default: the file's)."),
    "input_names": (str, "obs,h_in", "ONNX: the observation's name, then the state's."),
    "output_names": (str, "action,h_out", "ONNX: the action's name, then the state's."),
    "int8": (bool, "", "ONNX with int8 weights and activations."),
    "integer": (bool, "", "C with no floating point."),
    "target": (str, "CORE", "Measure on cortex-m0plus, cortex-m4f, cortex-m7 or rv32imc."),
    "flash": (str, "8KB", "The most flash on the target."),
    "instructions": (str, "N", "The most instructions for one action."),
    "min_score": (float, "X", "Exit 1 if the score is lower."),
    "overwrite": (bool, "", "Replace a file that is not this command's earlier output."),
    "json": (bool, "", "Print one JSON object."),
    "quiet": (bool, "", "Print only results, warnings and errors."),
}
_KEYWORDS = {"set": "settings", "from": "from_step"}  # where the Python API has another name


def with_flags(function: Callable[..., None], names: str, texts: dict[str, Any]) -> Any:
    """Gives `function` the signature that Typer reads. A name that ends in ! is required,
    and one that ends in + may be repeated.

    `texts` replace a flag's help, or its placeholder and help. None leaves it out of --help.
    """
    parameters, single = [], {}
    for entry in (*names.split(), "json", "quiet"):
        name = entry.rstrip("!+")
        kind, placeholder, text = (_ARGUMENTS | _OPTIONS)[name]
        keyword, spelling = _KEYWORDS.get(name, name), f"--{name.replace('_', '-')}"
        if name in _OPTIONS and kind not in (bool, list[str]):
            kind = list[kind]  # type: ignore[valid-type]  # or Typer would keep only the last
            if not entry.endswith("+"):
                single[keyword] = spelling
        given = texts.get(name) or text
        placeholder, text = (placeholder, given) if isinstance(given, str) else given
        words: dict[str, Any] = {
            "metavar": placeholder or None,
            "help": text,
            "show_default": False,
            "hidden": texts.get(name, text) is None,
        }
        flag = Argument(**words) if name in _ARGUMENTS else Option(spelling, **words)
        default = Parameter.empty if entry.endswith("!") else False if kind is bool else None
        annotation = Annotated[kind if default is not None else kind | None, flag]  # type: ignore[valid-type]
        parameters.append(
            Parameter(keyword, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        )

    @wraps(function)
    def with_single_values(**flags: Any) -> None:
        function(**flags | {key: _only(flag, flags[key]) for key, flag in single.items()})

    with_single_values.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    with_single_values.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_single_values


def _only(flag: str, values: list[Any] | None) -> Any:
    """The value of a flag that takes one. Of two different values, neither is silently dropped."""
    if not values:
        return None
    if len(set(map(str, values))) > 1:
        raise BadParameter(
            f"it is given more than once ({', '.join(map(str, values))}), and this command takes "
            "one. Give one, and run the command again for each other.",
            param_hint=flag,
        )
    return values[0]


class Command(TyperCommand):
    """Explains the stray words that a shell makes of a pattern that was not quoted."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, rest, given = self.make_parser(ctx).parse_args(list(args))
        if rest and any(flag.name == "teacher" for flag in given):
            ctx.fail(
                f"{rest[0]} follows no flag. Repeat --teacher for each teacher, or put a "
                "pattern in quotes, as in --teacher 'teachers/drone-*'."
            )
        return super().parse_args(ctx, args)


def keywords(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, as the Python API's keyword arguments."""
    given = {name: value for name, value in flags.items() if value is not None}
    for name in ("teacher", "env"):
        if isinstance(given.get(name), list) and len(given[name]) == 1:
            given[name] = given[name][0]
    if "settings" in given:
        given["settings"] = {}
        for key, value in _pairs("--set", flags["settings"], "optim.lr=1e-3").items():
            # The environment's arguments have no declared type, so their spelling decides it.
            is_literal = key.startswith("env_kwargs.") or value.startswith(("'", '"'))
            given["settings"][key] = toml_value(value) if is_literal else value
    if "assume" in given:
        given["assume"] = _pairs("--assume", flags["assume"], "activation=elu")
    return given


def _pairs(flag: str, texts: list[str], example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        key, equals, value = map(str.strip, text.partition("="))
        if not (key and equals and (value or flag == "--set")):
            raise InputError(f"{flag} takes KEY=VALUE, such as {example}, not {text!r}.")
        if pairs.setdefault(key, value) != value:
            raise InputError(f"{flag} gives {key} as both {pairs[key]} and {value}. Give one.")
    return pairs
