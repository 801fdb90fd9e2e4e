"""What --help says beyond the flags: an example of each command, and where to read on."""

from typing import NamedTuple

from distill.settings.flags import SETTINGS_OF, Command


class Usage(NamedTuple):
    arguments: str  # of an example. In this order, the examples run in an empty folder.
    page: str  # of the manual


USAGE = {
    Command.TRAIN_TEACHER: Usage("--env Pendulum-v1 --out teachers/pendulum", "ppo"),
    Command.STUDENT: Usage("--teacher pretrained:Pendulum-v1 --out runs/small", "students"),
    Command.SHRINK: Usage("--teacher pretrained:CartPole-v1 --keep 0.95", "shrinking"),
    Command.RESUME: Usage("runs/small --steps 80k", "tutorial"),
    Command.CURVES: Usage("runs/small --out curves.png", "experiments"),
    Command.COMPARE: Usage("runs/small --out table.md", "experiments"),
    Command.EVALUATE: Usage("runs/small --episodes 100", "score"),
    Command.CHECK: Usage("pretrained:quadruped --env quadruped", "robots"),
    Command.INSPECT: Usage("pretrained:Hopper-v5", "teachers"),
    Command.RECORD: Usage("pretrained:Pendulum-v1 --out pendulum.npz", "data-sets"),
    Command.GENERATE: Usage("teachers/graphs --count 20 --out graphs.csv", "other-methods"),
    Command.EXPORT: Usage("runs/small --out small.h", "exporting"),
    Command.REPORT: Usage("runs/small", "exporting"),
    Command.SETTINGS: Usage("student optim", "settings"),
    Command.MANUAL: Usage("tutorial", ""),
    Command.EXAMPLES: Usage("", ""),
}


def example(command: Command) -> str:
    return f"distill {command} {USAGE[command].arguments}".rstrip()


def closing_lines(command: Command) -> list[str]:
    further = []
    if command in SETTINGS_OF:
        further.append(f"Keys of --set: distill settings {command}.")
    if command == Command.RESUME:
        further.append("Keys of --set: distill settings COMMAND.")
    if USAGE[command].page:
        further.append(f"More: distill manual {USAGE[command].page}")
    return [f"Example: {example(command)}", *([" ".join(further)] if further else [])]
