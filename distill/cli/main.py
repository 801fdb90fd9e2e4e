"""The `distill` command."""

import atexit
import gc
from functools import partial
from typing import Any

import click

import distill
from distill.cli.commands import COMMANDS
from distill.cli.output import command_output
from distill.cli.parsing import Subcommand, keywords, parameter_for
from distill.settings.flags import Command, flags_of
from distill.standard_streams import protect_standard_streams
from distill.training.distributed.launch import Launch

_ON_EVERY_RANK = (Command.TRAIN_TEACHER, Command.STUDENT, Command.SHRINK, Command.RESUME)


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrderOfUse,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="To begin: distill manual tutorial. For flags: distill COMMAND --help",
)
@click.version_option(distill.__version__, message="distill %(version)s", help="Show the version.")
def app() -> None:
    """Distil a reinforcement-learning policy into a small one that still does the job."""


def _run(command: Command, json: bool, quiet: bool, **parsed: Any) -> None:
    with command_output(as_json=False, quiet=True):
        launch = Launch.detect() if command in _ON_EVERY_RANK else None
    if launch and launch.rank:  # rank 0 reads the arguments, and prints
        with command_output(as_json=False, quiet=True, is_follower=True):
            from distill.training.distributed.ranks import follow

            follow(launch)
        return
    with command_output(json, quiet) as output:
        from distill.cli.typos import refuse_typos

        given = keywords(parsed)
        refuse_typos(command, given)
        COMMANDS[command](output, **given)


def _subcommand(command: Command) -> Subcommand:
    parameters = [
        *map(parameter_for, flags_of(command)),
        click.Option(["--json"], is_flag=True, help="Print one JSON object."),
        click.Option(["--quiet"], is_flag=True, help="Print only results, warnings and errors."),
    ]
    callback, text = partial(_run, command), COMMANDS[command].__doc__
    return Subcommand(command.value, params=parameters, callback=callback, help=text)


for _command in Command:
    app.add_command(_subcommand(_command))


def main() -> None:
    protect_standard_streams()
    # Importing torch and Numba makes a million lasting objects. Do not search them for garbage
    # every few imports, nor at the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    app(prog_name="distill")
