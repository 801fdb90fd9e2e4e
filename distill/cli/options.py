"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from distill.errors import InputError


def option(metavar: str, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text, show_default=False)


POLICY_FORMS = (
    "A run, a policy file (ours, Stable-Baselines3, rsl_rl, ONNX), "
    "file.py:function or pretrained:ENV."
)

PolicyName = Annotated[str, Argument(metavar="POLICY", help=POLICY_FORMS)]
RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
Env = Annotated[
    str | None, option("ENV", "A Gymnasium id, module:Id-v0 or file.py:factory.", "--env")
]
Teacher = Annotated[
    str | None, option("POLICY", f"{POLICY_FORMS} Default: your newest, or a pretrained one.")
]
Normalizer = Annotated[str | None, option("FILE|none", "The policy's VecNormalize file.")]
Assume = Annotated[
    list[str] | None, option("KEY=VALUE", "What the policy's file does not say; repeatable.")
]
Steps = Annotated[str | None, option("N", "Environment steps in all, such as 500k or 1M.")]
Hidden = Annotated[str | None, option("64,64", "Hidden layers; 0 is a linear policy.")]
Memory = Annotated[str | None, option("none|gru|lstm", "A recurrent cell.")]
Observe = Annotated[str | None, option("0:8,12", "What the student sees: indices, ranges, keys.")]
Stochastic = Annotated[bool, Option("--stochastic", help="Sample the actions.")]
Seed = Annotated[str | None, option("S", "Random seed.")]
OutFolder = Annotated[Path | None, option("DIR", "A new folder for the run.")]
Config = Annotated[Path | None, option("FILE", "Settings, in TOML.")]
Set = Annotated[list[str] | None, option("KEY=VALUE", "One setting; repeatable.", "--set")]
Threads = Annotated[str | None, option("N", "CPU threads (default: all available).")]
Workers = Annotated[str | None, option("N", "Ranks to train on, as processes here.")]
Device = Annotated[str | None, option("NAME", "cpu, cuda, …")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Quiet = Annotated[bool, Option("--quiet", help="Print only results, warnings and errors.")]


class Command(TyperCommand):
    """Of a repeated flag the last counts. For these, that would drop an input without a word."""

    INPUTS = ("teacher", "env", "dataset", "demos", "config", "normalizer")

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = [flag.name for flag in self.make_parser(ctx).parse_args(list(args))[2]]
        for name in self.INPUTS:
            if given.count(name) > 1:
                ctx.fail(f"--{name} is given more than once, and this command takes one. Name one.")
        return super().parse_args(ctx, args)


def assumptions(pairs: list[str] | None) -> dict[str, str]:
    assume: dict[str, str] = {}
    for pair in pairs or ():
        key, _, value = map(str.strip, pair.partition("="))
        if not (key and value):
            raise InputError(f"--assume takes KEY=VALUE, such as activation=elu, not {pair!r}.")
        if assume.setdefault(key, value) != value:
            raise InputError(f"--assume gives {key} as both {assume[key]} and {value}. Give one.")
    return assume


def assignments(pairs: list[str] | None) -> dict[str, Any]:
    from distill.settings.values import toml_value

    settings = {}
    for pair in pairs or ():
        key, equals, value = map(str.strip, pair.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as optim.lr=1e-3, not {pair!r}.")
        # The environment's arguments have no declared type, so their spelling decides it.
        is_literal = key.startswith("env_kwargs.") or value.startswith(("'", '"'))
        settings[key] = toml_value(value) if is_literal else value
    return settings
