"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from distill.errors import InputError


def option(metavar: str, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text, show_default=False)


POLICY_FORMS = "A run folder, a policy file or pretrained:ENV."

PolicyName = Annotated[str, Argument(metavar="POLICY", help=POLICY_FORMS)]
RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
Env = Annotated[str | None, option("ENV", "A Gymnasium id.", "--env")]
Steps = Annotated[str | None, option("N", "Environment steps in all, such as 500k or 1M.")]
Hidden = Annotated[str | None, option("64,64", "Hidden layers; 0 is a linear policy.")]
Seed = Annotated[str | None, option("S", "Random seed.")]
OutFolder = Annotated[Path | None, option("DIR", "A new folder for the run.")]
Config = Annotated[Path | None, option("FILE", "Settings, in TOML.")]
Set = Annotated[list[str] | None, option("KEY=VALUE", "One setting; repeatable.", "--set")]
Threads = Annotated[str | None, option("N", "CPU threads (default: all available).")]
Device = Annotated[str | None, option("NAME", "cpu, cuda, …")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Quiet = Annotated[bool, Option("--quiet", help="Print only results, warnings and errors.")]


def assignments(pairs: list[str] | None) -> dict[str, str]:
    settings = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as optim.lr=1e-3, not {pair!r}.")
        value = value.strip()
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        settings[key.strip()] = value[1:-1] if is_quoted else value
    return settings
