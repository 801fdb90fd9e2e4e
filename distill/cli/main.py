"""The `distill` command."""

from typing import Annotated

from typer import Exit, Option, Typer

from distill.cli import looking, options, shipping, training
from distill.streams import protect_standard_streams

app = Typer(
    help="Distil a reinforcement-learning policy into a small one that still does the job.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for function in (
    training.train_teacher,
    training.student,
    training.shrink,
    training.resume,
    looking.curves,
    looking.evaluate,
    looking.inspect,
    looking.record,
    looking.generate,
    shipping.export,
    shipping.report,
):
    app.command(cls=options.Command)(function)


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
    app(prog_name="distill")
