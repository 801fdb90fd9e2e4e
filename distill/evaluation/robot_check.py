"""Signs that a robot's task file is not the task that its policy was trained on."""

import shlex
from pathlib import Path

import numpy as np

from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.evaluation.command_table import on_flat_ground
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.following import Following
from distill.importers.function import CodePolicy
from distill.importers.robot_configs import mjlab
from distill.importers.robot_configs.differences import differences
from distill.policies.policy import Policy
from distill.robots.identity import changes
from distill.robots.task_file import RobotFile
from distill.settings.values import inline_toml

_FALLING_SHARE = 0.25  # of the episodes
_POOR_TRACKING = 0.75  # a step, which is half of the most that tracking pays
_WHAT_IS_ASKED = ("command", "reward", "episode_seconds")


def task_changes(policy: Policy, file: RobotFile, apart_from: tuple[str, ...] = ()) -> str | None:
    """The keys in which the task differs from the policy's own; None if that is not recorded."""
    trained_on = policy.source.task_identity if policy.source and policy.format == "distill" else {}
    return changes(trained_on, file.identity, apart_from) if trained_on else None


def is_own_robot(policy: Policy, file: RobotFile) -> bool:
    """Whether the policy was trained on this very robot, though perhaps with other commands."""
    return task_changes(policy, file, _WHAT_IS_ASKED) == ""


def poor_episodes(file: RobotFile, played: Episodes) -> str | None:
    """A clause on a robot that falls often, or earns little, in its task file's own episodes."""
    falls, tracking = played.ended_early, played.reward_per_step
    if np.mean(falls) > _FALLING_SHARE:
        return f"falls in {falls.sum()} of {len(falls)} episodes"
    if file.rewards == {"tracking": 1} and tracking < _POOR_TRACKING:
        return f"follows its command badly: it earns {tracking:.2f} a step, of a possible 1.5"
    return None


def failure(
    evaluator: Evaluator, policy: Policy, played: Episodes, changed: str | None, role: str
) -> str | None:
    """Sentences on a robot that falls often, or does not follow its command."""
    source, file = evaluator.source, evaluator.source.task_file
    assert file is not None
    sign = poor_episodes(file, played)
    # A task file that pays for something else, or wraps its robot, may not be about commands.
    is_about_commands = "tracking" in file.rewards and not source.wrappers
    if (
        not sign
        and is_about_commands
        and evaluator.checks_teacher
        and not is_own_robot(policy, file)
    ):
        faults = Following.of(on_flat_ground(file), policy, evaluator.engine, evaluator.seed).faults
        if faults:
            sign = f"follows its command badly: it {', and '.join(faults)}"
    if not sign:
        return None
    cause = f" Likely: the change of {changed}." if changed else ""
    return (
        f"the {role} {sign}.{cause} To look for the mistake, run: {_check_command(policy, source)}"
    )


def _check_command(policy: Policy, source: EnvSource) -> str:
    name = policy.name if isinstance(policy, CodePolicy) else next(iter(policy.files), "POLICY")
    words = ["distill", "check", name, "--env", source.name, "--out", "mended.toml"]
    for key, value in source.kwargs.items():
        words += ["--set", f"env_kwargs.{key}={inline_toml(value)}"]
    for key, value in policy.assumptions.given.items():
        words += ["--assume", f"{key}={value}"]
    return shlex.join(words)


def metadata_disagreement(policy: Policy, file: RobotFile) -> str | None:
    """Sentences on where an ONNX file's metadata, as mjlab writes it, differs from the task."""
    if not policy.metadata:
        return None
    try:
        config = mjlab.read(policy.metadata, Path(policy.files[0]))
    except InputError as error:
        return f"{file.label} cannot be compared with the policy's metadata: {error}"
    found = list(map(str, differences(config, file))) if config else []
    if not found:
        return None
    return "\n  - ".join(
        [f"{file.label} disagrees with the metadata of {policy.files[0]}:", *found]
    )
