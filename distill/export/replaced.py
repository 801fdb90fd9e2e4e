"""What an exported file takes the place of, and what a program that called that must change."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from distill.envs.traits import traits_of
from distill.errors import InputError, listed
from distill.export.controller.robot import Robot
from distill.export.interface import Interface
from distill.importers.onnx.policy import OnnxPolicy
from distill.importers.robot_configs.config import RobotConfig
from distill.importers.robot_configs.find import find_config
from distill.policies.policy import Policy
from distill.policies.signature import Signature
from distill.policies.view import describe_view
from distill.problem.problem import Problem
from distill.problem.record import run_of
from distill.runs.folder import CONFIG
from distill.settings.schema import StudentSettings


@dataclass(frozen=True)
class Replaced:
    """The policy's one teacher, or else the file that the policy itself was read from."""

    policy: Policy
    words: str
    interface: Interface | None  # None unless programs call it as a file: ONNX or TorchScript
    path: Path | None  # where its maker's config may lie

    @classmethod
    def by(cls, policy: Policy, problem: Problem | None) -> "Replaced":
        replaced, words, path = policy, "the file that it was read from", [*policy.files, ""][0]
        if problem is not None and problem.has_teachers and len(problem.cases) == 1:
            replaced, words = problem.cases[0].teacher, "its teacher"
            path, run = [*replaced.files, ""][0], run_of(policy)
            if run and run.has(CONFIG) and isinstance(run.settings, StudentSettings):
                path = run.settings.student.teacher  # the run has only a copy of its network
        actions = traits_of(problem.cases[0].source).action_space if problem else None
        interface = Interface.of_file(replaced, actions) if replaced.signature else None
        return cls(replaced, words, interface, Path(path) if path else None)

    @property
    def signature(self) -> Signature | None:
        return self.policy.signature

    @property
    def takes_other_values(self) -> bool:
        """Than flat floats: an image in its own layout, or discrete values as indices."""
        policy = self.policy
        return isinstance(policy, OnnxPolicy) and (policy.takes_images or policy.takes_indices)

    def config(self) -> RobotConfig | None:
        """It only lends names to advice, so one that is gone or unreadable does no harm."""
        with suppress(InputError, OSError):
            return find_config(self.path) if self.path and self.path.is_file() else None
        return None

    def changes_for(self, ours: Interface, robot: Robot | None) -> list[str]:
        """What to change in the program or its config, for it to feed a file that takes `ours`."""
        theirs, space = self.interface, self.policy.observation_space
        if theirs is None or (ours.elements, ours.takes_indices) == (
            theirs.elements,
            theirs.takes_indices,
        ):
            return []
        if theirs.takes_indices:
            return [f"Give it flat floats, with discrete values one-hot, unlike {self.words}."]
        kept = set(ours.elements)
        own, other = (",".join(describe_view(each.elements, space)) for each in (ours, theirs))
        first = f"This file takes the observation's elements {own}, and {self.words} takes {other}."
        if not kept <= set(theirs.elements):
            return [first, f"A student with --observe {shlex.quote(other)} takes the same."]
        changes = [first]
        if robot and ours.elements == tuple(each for each in theirs.elements if each in kept):
            config = self.config()
            has_file = (
                config and config.files[0] != self.path
            )  # and not just the teacher's metadata
            where = (
                f"In {config.files[0].name}" if config and has_file else "In the robot's program"
            )
            changes = [
                f"This file takes {len(kept)} numbers, and {self.words} {len(theirs.elements)}.",
                f"{where}: {'; '.join(_by_term(robot, config, kept, set(theirs.elements)))}.",
            ]
        return [*changes, "With --full-input it takes the same, and the program needs no change."]


def makers_names(robot: Robot, config: RobotConfig | None) -> list[str] | None:
    """Of the task file's terms, if the maker's config has as many."""
    if config is None or len(config.terms) != len(robot.observation.terms):
        return None
    return [each.name[:80] for each in config.terms]


def _by_term(
    robot: Robot, config: RobotConfig | None, kept: set[int], given: set[int]
) -> Iterator[str]:
    spec, layout = robot.observation, robot.observation.layout
    shortened: dict[tuple[int, ...], list[str]] = {}
    for name, span in zip(
        makers_names(robot, config) or spec.labels, spec.term_columns, strict=True
    ):
        before = [i for i in sorted(given) if layout.columns[i] in span]
        after = [i for i in before if i in kept]
        ages, columns = set(layout.ages[after].tolist()), set(layout.columns[after].tolist())
        if before and not after:
            yield f"remove the term {name}"
        elif columns != set(layout.columns[before].tolist()) or len(after) < len(ages) * len(
            columns
        ):
            yield f"of {name}, give only {listed([spec.names[i] for i in after], 24)}"
        elif after != before:
            shortened.setdefault(tuple(sorted(ages)), []).append(name)
    for old, names in shortened.items():
        length = (
            f"a history of length {len(old)}"
            if old == tuple(range(len(old)))
            else "only the frames"
        )
        yield f"give {', '.join(names)} {length} (the ages {list(old)}, where 0 is the newest)"
