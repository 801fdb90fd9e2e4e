"""Combinations of settings that make no sense."""

from collections.abc import Iterator

from distill.errors import InputError
from distill.settings.schema import (
    Settings,
    ShrinkSettings,
    StopSettings,
    StudentSettings,
    TeacherSettings,
)

Conflicts = Iterator[tuple[object, str]]  # whether each applies, and its reason


def refuse_conflicts(settings: Settings) -> None:
    for applies, reason in _conflicts(settings):
        if applies:
            raise InputError(reason)


def _conflicts(settings: Settings) -> Conflicts:
    policy = settings.policy
    yield (
        policy.memory_size and policy.memory == "none",
        "policy.memory_size is the width of a cell, and there is none. Add --memory gru or lstm.",
    )
    if isinstance(settings, TeacherSettings):
        yield from _teacher_conflicts(settings)
    if isinstance(settings, StudentSettings):
        yield from _student_conflicts(settings)


def _teacher_conflicts(settings: TeacherSettings) -> Conflicts:
    algo, policy, ppo, trpl = settings.algo, settings.policy, settings.ppo, settings.trpl
    is_recurrent, is_balanced = policy.memory != "none", settings.balance.mode != "none"
    yield (
        is_balanced and is_recurrent,
        "balanced sampling picks single steps, and a recurrent cell learns from unbroken "
        "sequences. Use policy.history in place of --memory, or leave out balance.mode.",
    )
    yield (
        ppo.shared_trunk and (ppo.critic_lr or ppo.critic_epochs),
        "a shared trunk has one optimiser, so its critic has no lr or epochs of its own. "
        "Leave out ppo.shared_trunk, or ppo.critic_lr and ppo.critic_epochs.",
    )
    yield (
        algo == "a2c" and (settings.optim.epochs > 1 or ppo.critic_epochs > 1),
        "A2C takes one step on each rollout, since nothing bounds a second. "
        "Leave the epochs at 1, or use --algo ppo.",
    )
    yield (
        trpl.projection == "papi" and policy.sigma == "state",
        "PAPI projects one covariance for all states. Use policy.sigma=shared, or another "
        "projection.",
    )
    has_motion = settings.demos and algo != "gcpn"
    yield (
        has_motion and not (settings.motion.task_weight or settings.motion.scale),
        "motion.task_weight and motion.scale are both 0, which leaves no reward.",
    )
    yield (
        has_motion and is_balanced,
        "a motion prior rewards every step, which leaves nothing to balance. Leave out "
        "balance.mode.",
    )
    yield (
        settings.start.discriminator
        and algo != "gcpn"
        and not (has_motion and settings.motion.bonus == "adversarial"),
        "this run has no discriminator for start.discriminator to begin. Add --demos FILE.",
    )
    yield (
        settings.assume and not settings.start.policy,
        "--assume is about a policy's file, and this run reads none. Leave it out.",
    )
    yield (
        algo == "gcpn" and not (policy.hidden and settings.gcpn.hidden),
        "a graph network needs at least one convolution. Give --hidden and gcpn.hidden a width.",
    )
    yield (
        algo == "gcpn" and (ppo.critic_lr or ppo.critic_epochs),
        "a graph policy shares its layers with its critic. Leave out ppo.critic_lr and "
        "ppo.critic_epochs.",
    )
    reasons = {
        "ppoc": "its options are diagonal heads on one plain network, and learn from every step",
        "gcpn": "its graph is all that there is to remember, and every step has a reward",
    }
    unusable = {
        "--memory": is_recurrent,
        "policy.history": policy.history,
        "policy.covariance=full": policy.covariance == "full",
        "ppo.shared_trunk": ppo.shared_trunk and algo == "ppoc",
        "balance.mode": is_balanced,
    }
    for name, applies in unusable.items() if algo in reasons else ():
        yield (
            applies,
            f"--algo {algo} cannot be combined with {name}: {reasons[algo]}. Leave one out.",
        )


def _student_conflicts(settings: StudentSettings) -> Conflicts:
    is_search, finetunes = isinstance(settings, ShrinkSettings), settings.finetune.steps
    yield (
        settings.policy.covariance == "full",
        "a student learns each action's own σ, so its covariance is diagonal. "
        "Leave out policy.covariance.",
    )
    yield (
        settings.ppo.shared_trunk,
        "a student's critic sees the whole observation, so it cannot share the student's layers. "
        "Leave out ppo.shared_trunk.",
    )
    yield (
        settings.stop != StopSettings() and (is_search or finetunes),
        "stop.* limits a run of one stage. Use --steps and --finetune, or a search's --seconds.",
    )
    yield (
        (is_search or finetunes) and settings.eval.every,
        "a search, and fine-tuning, evaluate by themselves. Leave out eval.every; "
        "see shrink.episodes and finetune.checks.",
    )
    yield (
        is_search
        and (settings.log.keep_every or settings.log.video_every or settings.log.histograms),
        "a search trains many students, so it keeps no checkpoints, films or histograms of one.",
    )
    yield (
        is_search and settings.dataset.file,
        "shrink needs a teacher. Use dataset.file with `distill student`.",
    )
    yield (
        settings.assume and settings.dataset.file and not settings.student.teacher,
        "--assume is about a teacher's file, and this run has no teacher. Leave it out.",
    )
    yield (
        settings.dataset.file and settings.student.beta,
        "student.beta lets a teacher act, and no one acts in a data set. Leave it out.",
    )
