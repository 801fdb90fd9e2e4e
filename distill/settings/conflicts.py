"""Combinations of settings that make no sense."""

from distill.errors import InputError
from distill.settings.registry import Spec
from distill.settings.schema import (
    LOSSES,
    Settings,
    ShrinkSettings,
    StopSettings,
    StudentSettings,
    TeacherSettings,
)
from distill.settings.spec import Conflicts
from distill.user_code import is_function_name

_HIGHEST_KEEP = 10


def refuse_conflicts(settings: Settings, specs: list[Spec]) -> None:
    for applies, reason in _conflicts(settings, specs):
        if applies:
            raise InputError(reason)


def _conflicts(settings: Settings, specs: list[Spec]) -> Conflicts:
    yield (
        settings.policy.memory_size and settings.policy.memory == "none",
        "policy.memory_size is the width of a cell, and there is none. Add --memory gru or lstm.",
    )
    if isinstance(settings, TeacherSettings):
        for spec in specs:
            yield from spec.conflicts(settings)
        yield from _teacher_conflicts(settings, specs)
    if isinstance(settings, StudentSettings):
        yield from _student_conflicts(settings)


def _teacher_conflicts(settings: TeacherSettings, specs: list[Spec]) -> Conflicts:
    ppo, is_balanced = settings.ppo, settings.balance.mode != "none"
    yield (
        is_balanced and settings.policy.memory != "none",
        "balanced sampling picks single steps, and a recurrent cell learns from unbroken "
        "sequences. Use policy.history in place of --memory, or leave out balance.mode.",
    )
    yield (
        ppo.shared_trunk and (ppo.critic_lr or ppo.critic_epochs),
        "a shared trunk has one optimiser, so its critic has no lr or epochs of its own. "
        "Leave out ppo.shared_trunk, or ppo.critic_lr and ppo.critic_epochs.",
    )
    yield (
        (is_balanced or ppo.shared_trunk) and not specs[0].is_ppo,
        "balance.mode and ppo.shared_trunk are for PPO and its built-in relatives. Leave them out.",
    )
    yield (
        settings.demos and not any(spec.reads_demos for spec in specs),
        f"--algo {settings.algo} does not read --demos. Leave it out.",
    )
    yield (
        settings.assume and not settings.start.policy,
        "--assume is about a policy's file, and this run reads none. Leave it out.",
    )


def _student_conflicts(settings: StudentSettings) -> Conflicts:
    is_search, finetunes = isinstance(settings, ShrinkSettings), settings.finetune.steps
    student = settings.student
    yield (
        student.has_own_loss and not is_function_name(student.loss),
        f"student.loss cannot be {student.loss!r}. Choose one of {', '.join(LOSSES)}, or name your "
        "own as file.py:function.",
    )
    yield (
        student.network and not is_function_name(student.network),
        f"--network takes file.py:function, and not {student.network!r}.",
    )
    yield (
        student.network and is_search,
        "a search chooses the layers of an MLP. For a network of your own, use `distill student`.",
    )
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
    if isinstance(settings, ShrinkSettings):
        keep = settings.shrink.keep
        yield (
            keep > _HIGHEST_KEEP,
            f"--keep is a share of the teacher's score. For {keep:g}%, use --keep {keep / 100:g}.",
        )
        yield (
            (settings.shrink.flash or settings.shrink.instructions)
            and settings.target.name == "none",
            "--flash and --instructions are budgets on a core. Name it, as in --target cortex-m4f.",
        )
    has_several = len(settings.teachers) > 1
    yield (
        settings.student.case_input and not has_several,
        "student.case_input tells the student which teacher to follow. Name two or more.",
    )
    yield (
        has_several and (settings.eval.every or settings.log.video_every),
        "eval.every and log.video_every follow one environment's return, and several teachers "
        "each have their own. Leave them out.",
    )
    yield (
        has_several and finetunes and not is_search,
        "--finetune keeps the student with the best return in one environment, and several "
        "teachers each have their own. Leave it out, or use `distill shrink`, which fine-tunes in "
        "all of them.",
    )
    yield (
        settings.dataset.file and (settings.teachers or settings.held_out),
        "a data set's student is scored against one teacher. Leave out teachers and held_out.",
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
        settings.dataset.file and settings.robust.enabled,
        "--robust trains on disturbed episodes, and a data set's are fixed. Leave it out, and "
        "check the student with `distill evaluate --robust`.",
    )
    yield (
        settings.dataset.file and settings.student.beta,
        "student.beta lets a teacher act, and no one acts in a data set. Leave it out.",
    )
