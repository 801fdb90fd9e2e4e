"""Writes the manual's pages of commands and of settings: `make docs`."""

from distill import bundled
from distill.cli.commands import COMMANDS
from distill.cli.usage import USAGE
from distill.settings import reference
from distill.settings.flags import FLAGS, Command, Flag, flags_of
from distill.settings.listing import flag_default

_INTRODUCTION = """\
# Commands

<!-- Made by `make docs` from distill/settings/flags.py. Edit that file, not this one. -->

`distill COMMAND --help` has the same flags, and an example. Every command takes `--json`, which
prints one object on standard output and all else on standard error, and `--quiet`. A flag or a
`--set` key with two different values is refused. "By task" means that a
[preset](settings.md#presets-of-distill-train-teacher) may change the default.

| Exit status | Meaning |
|---|---|
| 0 | done, and what was written has passed its checks |
| 1 | the run failed, a bar such as `--keep` or `--min-score` was missed, or `check` found a fault |
| 2 | bad input; the message names the cause and the remedy |
| 130 | interrupted, after a checkpoint |
"""
_SHARED_BY = 3  # a flag of this many commands is listed once


def render() -> str:
    lines = [_INTRODUCTION, "## Flags that several commands share", ""]
    lines += ["| Flag | Meaning | Commands |", "|---|---|---|"]
    shared: dict[str, list[Command]] = {}
    for flag in filter(_is_shared, FLAGS):
        commands = [each for each in Command if each in flag.commands]
        shared.setdefault(_row(commands[0], flag), []).extend(commands)
    lines += [f"{row} {', '.join(commands)} |" for row, commands in shared.items()]
    for command in Command:
        page = USAGE[command].page
        lines += ["", f"## `{command}`", "", str(COMMANDS[command].__doc__)]
        lines[-1] += f" See [{page}]({page}.md)." if page else ""
        rows = [_row(command, f) for f in flags_of(command) if f.help and not _is_shared(f)]
        lines += ["", "| Flag | Meaning |", "|---|---|", *rows]
    return "\n".join(lines) + "\n"


def _is_shared(flag: Flag) -> bool:
    return len(flag.commands) >= _SHARED_BY and not flag.is_positional


def _row(command: Command, flag: Flag) -> str:
    typed = flag.name if flag.is_positional else f"{flag.name} {flag.placeholder}".rstrip()
    typed += f"`, `--no-{flag.keyword}" if flag.has_negation else ""
    default = flag_default(command, flag)
    meaning = f"{flag.help} Default: {default}." if default else flag.help
    return "| `{}` | {} |".format(typed.replace("|", "\\|"), meaning)


PAGES = {"commands.md": render, "settings.md": reference.render}

if __name__ == "__main__":
    for name, text in PAGES.items():
        (bundled.MANUAL / name).write_text(text(), encoding="utf-8")
