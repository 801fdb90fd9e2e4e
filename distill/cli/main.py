"""The `distill` command."""

import atexit
import gc
from typing import Annotated

from typer import Exit, Option, Typer

from distill.cli.commands import COMMANDS
from distill.cli.flags import Command
from distill.standard_streams import protect_standard_streams

app = Typer(
    help="Distil a reinforcement-learning policy into a small one that still does the job.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for name, function in COMMANDS.items():
    app.command(name, cls=Command)(function)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"distill {version('distill')}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    protect_standard_streams()
    # Importing torch and Numba makes a million lasting objects. Do not search them for garbage
    # every few imports, nor at the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    app(prog_name="distill")
