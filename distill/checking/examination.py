"""Playing a policy in one description of its robot, and saying whether it works there."""

from dataclasses import dataclass, field

from distill.checking.findings import dead_zones, drift, ineffective_actions
from distill.envs.source import EnvSource
from distill.evaluation import robot_check
from distill.evaluation.command_table import (
    Response,
    Schedule,
    on_flat_ground,
    play_commands,
    steady_commands,
)
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.following import Following, too_many_falls
from distill.evaluation.play import policy_player
from distill.evaluation.teacher_check import TeacherCheck
from distill.policies.policy import Policy
from distill.robots.flaws import flaws_of
from distill.robots.task_file import RobotFile
from distill.settings.schema import Settings
from distill.training.engine import Engine


@dataclass(frozen=True)
class Examination:
    faults: list[str]  # sentences on why it does not work
    findings: list[str] = field(default_factory=list)  # what an engineer should know either way
    table: list[Response] = field(default_factory=list)  # empty if it could not be played
    following: Following | None = None
    episodes: Episodes | None = None  # the task file's own, with random commands

    @property
    def works(self) -> bool:
        return not self.faults


def examine(
    described: RobotFile, policy: Policy, engine: Engine, settings: Settings
) -> Examination:
    """On flat ground, whatever the scene has."""
    file, seed = on_flat_ground(described), settings.eval.seed
    if file.contradiction:
        return Examination([file.contradiction])
    following = Following.of(file, policy, engine, seed)
    table = play_commands(file, policy, engine, steady_commands(file), seed, Schedule())
    with Evaluator(EnvSource.of_robot(file), engine, settings) as evaluator:
        fitted = policy.fitted_to(evaluator.envs)
        watched = TeacherCheck(fitted, engine.forward(fitted), "policy")
        episodes = evaluator.play(policy_player(fitted, watched))
        inputs = watched.suspect_inputs(evaluator, robot_check.task_changes(policy, described))
    lowest, highest = file.commands
    may_stand = file.keys.command.standing or ((lowest <= 0) & (highest >= 0)).all()
    asked_for = table if may_stand else table[1:]
    others = (too_many_falls(asked_for), robot_check.poor_episodes(file, episodes))
    clauses = following.faults or list(filter(None, others))[:1]
    findings = [*flaws_of(file), ineffective_actions(file, engine), inputs]
    if not file.commands.any():
        findings.append("the task file's [command] asks for no motion, so only standing was tried.")
    if not too_many_falls(table):  # otherwise its speeds mean little
        findings += [*dead_zones(table), drift(table[0])]
    faults = [f"it {', and '.join(clauses)}."] if clauses else []
    return Examination(faults, list(filter(None, findings)), table, following, episodes)
