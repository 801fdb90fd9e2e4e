"""The flags of `settings/flags.py` on the command line, and from there to Python keywords."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from distill.cli.usage import closing_lines
from distill.errors import InputError
from distill.settings.flags import Command, Flag, flags_of
from distill.settings.listing import flag_default
from distill.settings.values import toml_value


class Subcommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Explains the stray words that a shell makes of a pattern that was not quoted."""
        _, rest, given = self.make_parser(ctx).parse_args(list(args))
        if rest and any(flag.name == "teacher" for flag in given):
            ctx.fail(
                f"{rest[0]} follows no flag. Repeat --teacher for each teacher, or put a "
                "pattern in quotes, as in --teacher 'teachers/drone-*'."
            )
        return super().parse_args(ctx, args)

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Defaults come from the settings, which only --help should have to resolve."""
        command = Command(str(self.name))
        for flag, option in zip(flags_of(command), self.params, strict=False):
            if isinstance(option, click.Option):
                default = flag_default(command, flag)
                option.help = f"{flag.help} [default: {default}]" if default else flag.help
        super().format_help(ctx, formatter)
        formatter.write("\n" + "".join(f"{line}\n" for line in closing_lines(command)))


def parameter_for(flag: Flag) -> click.Parameter:
    kind: Any = click.Path(path_type=Path, readable=False) if flag.kind is Path else flag.kind
    if flag.choices:
        kind = click.Choice([str(each) for each in flag.choices])
    if flag.is_positional:
        return click.Argument(
            [flag.keyword],
            type=kind,
            metavar=flag.placeholder,
            required=flag.is_required,
            nargs=-1 if flag.repeats else 1,
            help=flag.help,
        )
    names = [flag.name, flag.keyword]
    if flag.has_negation:
        both = f"{names[0]}/--no-{names[0][2:]}"
        return click.Option([both, flag.keyword], default=None, help=flag.help)
    if flag.kind is bool:
        return click.Option(names, is_flag=True, help=flag.help)
    return click.Option(
        names,
        type=kind,
        metavar=flag.placeholder,
        required=flag.is_required,
        multiple=True,  # or click would silently keep the last of two values
        callback=None if flag.repeats else _only,
        help=flag.help,
        hidden=not flag.help,
    )


def _only(context: click.Context, parameter: click.Parameter, values: tuple[Any, ...]) -> Any:
    """The value of a flag that takes one."""
    if len(set(map(str, values))) > 1:
        if parameter.name in ("seed", "kl") and "sweep" in {p.name for p in context.command.params}:
            together = ",".join(map(str, values))
            raise click.BadParameter(f"it is repeated. Give one; or for a run of each, {together}")
        raise click.BadParameter(
            f"it is given more than once ({', '.join(map(str, values))}), and this command takes "
            "one. Give one, and run the command again for each other."
        )
    return values[0] if values else None


def keywords(parsed: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were given, as the Python API's keyword arguments."""
    given = {name: value for name, value in parsed.items() if value is not None and value != ()}
    for name in ("teacher", "env"):
        if isinstance(given.get(name), tuple) and len(given[name]) == 1:
            given[name] = given[name][0]
    if isinstance(given.get("hidden"), tuple):
        sizes = list(dict.fromkeys(given["hidden"]))
        given["hidden"] = sizes if len(sizes) > 1 else sizes[0]
    if "sweep" in given:
        given["sweep"] = _pairs("--sweep", parsed["sweep"], "'optim.lr=[1e-3, 3e-3]'")
    if "settings" in given:
        given["settings"] = {}
        for key, value in _pairs("--set", parsed["settings"], "optim.lr=1e-3").items():
            # The environment's arguments have no declared type, so their spelling decides it.
            is_literal = key.startswith("env_kwargs.") or value.startswith(("'", '"'))
            given["settings"][key] = toml_value(value) if is_literal else value
    if "assume" in given:
        given["assume"] = _pairs("--assume", parsed["assume"], "activation=elu")
    return given


def _pairs(flag: str, texts: Sequence[str], example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        key, equals, value = map(str.strip, text.partition("="))
        if not (key and equals and (value or flag == "--set")):
            raise InputError(f"{flag} takes KEY=VALUE, such as {example}, not {text!r}.")
        if pairs.setdefault(key, value) != value:
            raise InputError(f"{flag} gives {key} as both {pairs[key]} and {value}. Give one.")
    return pairs
