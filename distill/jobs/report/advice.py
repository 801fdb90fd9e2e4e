"""What a report advises: a diagnosis in words, and commands that repeat what was found to work."""

import shlex
from dataclasses import asdict, dataclass

from distill.arrays import Tree
from distill.evaluation.diagnosis import Diagnosis, Experiment, Remedy
from distill.evaluation.evidence import Evidence
from distill.runs.folder import CONFIG, Run
from distill.settings.schema import ShrinkSettings, StudentSettings, Table

_NOTABLE_GAP = 0.03  # of a condition's score below the calm one
_MEANINGS = {
    "undertrained": "The student had not finished learning.",
    "drifting": (
        "The student's small errors take it to states that it has not learnt to recover from."
    ),
    "not trained under disturbances": "The student has never met these disturbances.",
    "too small": "A larger network learns the task better.",
    "cannot see enough": (
        "The teacher acts on something that the student's inputs do not show, such as a velocity, "
        "the time or earlier steps."
    ),
}


@dataclass(frozen=True)
class Advice:
    run: Run
    stored: StudentSettings  # as the run was trained
    bar: float
    # What the report was given, and a new run needs too:
    inputs: dict[str, str]  # the names of the environment and the teacher
    sizes: Table  # of disturbances

    def diagnosis(self, found: Diagnosis, evidence: Evidence, experiment: Experiment) -> Tree:
        tried = "; ".join(f"{each.remedy.words} gave {each.score:.3f}" for each in found.trials)
        facts = f"In trials of {experiment.steps:,} steps, from its score of {found.score or 0:.3f}"
        episodes = 4 * experiment.settings.eval.episodes
        command = f"distill report {self._folder} --episodes {episodes}"
        if verdict := found.verdict:
            explanation = f"{_MEANINGS[verdict.remedy.cause]} {facts}: {tried}."
            explanation += " That closes only a part of the gap." * (
                verdict.score < min(self.bar, 1)
            )
            command = self._command(verdict.remedy, experiment)
        elif found.trials:
            explanation = (
                f"None of the remedies that were tried clearly helped, so the cause is unsure. "
                f"{facts}: {tried}. Longer trials may find it."
            )
            command = (
                f"distill report {self._folder} --set report.trial_steps={4 * experiment.steps}"
            )
        elif found.score is None:
            explanation = "The cause is unsure: on other episodes the teacher has no clear lead."
        else:
            explanation = (
                f"The low score may be chance: on other episodes the student scores "
                f"{found.score:.3f}. More episodes will tell."
            )
        if not verdict:
            command += self._flags(experiment.settings.robust.enabled)
        return {
            "cause": verdict.remedy.cause if verdict else "unclear",
            "explanation": explanation,
            "command": command,
            "evidence": asdict(evidence),
            "trial_steps": experiment.steps,
            "score_before": found.score,
            "trials": [{"tried": each.remedy.words, "score": each.score} for each in found.trials],
        }

    def robustness_gap(self, rows: list[Tree]) -> Tree | None:
        """For a student that was trained on calm episodes, and does worse in some condition."""
        floor = min(self.bar, (rows[0]["score"] or 0) - _NOTABLE_GAP)
        weak = [row for row in rows[1:] if row["score"] is not None and row["score"] < floor]
        if not weak or self.stored.robust.enabled:
            return None
        listed = "; ".join(f"{row['description']} ({row['score']:.2f})" for row in weak)
        explanation = f"It was trained on calm episodes, and scores lower with: {listed}."
        return {"explanation": explanation, "command": self._again(is_robust=True)}

    @property
    def _folder(self) -> str:
        return shlex.quote(str(self.run.path))

    def _flags(self, is_robust: bool) -> str:
        """The sizes of disturbances belong only in a command that has --robust."""
        words = [f" --{key} {shlex.quote(name)}" for key, name in self.inputs.items()]
        sizes = [f" --set {key}={_typed(size)}" for key, size in self.sizes.items()]
        return "".join([*words, *[" --robust", *sizes] * is_robust])

    def _again(self, is_robust: bool) -> str:
        """The command that repeats the run; with a teacher in the loop, if it had a data set."""
        is_search, config = isinstance(self.stored, ShrinkSettings), self.run.path / CONFIG
        words = (
            f"distill {'shrink' if is_search else 'student'} --config {shlex.quote(str(config))}"
        )
        return (
            words + " --set dataset.file=" * bool(self.stored.dataset.file) + self._flags(is_robust)
        )

    def _command(self, remedy: Remedy, experiment: Experiment) -> str:
        stored, more, tried = self.stored, experiment.steps, experiment.settings
        is_same = (
            stored.robust.enabled == tried.robust.enabled
            and stored.env == experiment.source.as_settings()["env"]
        )
        is_same &= not (remedy.changes or (tried.robust.enabled and self.sizes))
        # Resuming one of these would lengthen another kind of training than the trial's.
        is_other = (
            stored.finetune.steps or stored.dataset.file or isinstance(stored, ShrinkSettings)
        )
        if is_same and not is_other:
            return f"distill resume {self._folder} --steps {stored.steps + 2 * more}"
        steps = max(stored.steps, more) if remedy.changes else stored.steps + more
        words = f"{self._again(tried.robust.enabled)} --steps {steps}"
        for key, value in remedy.changes.items():
            if key == "policy.hidden":
                words += f" --hidden {_typed(value)}"
            elif key != "sensors.noise" or len(stored.sensors.noise) > 1:
                words += f" --set {key}={_typed(value)}"
        if isinstance(stored, ShrinkSettings):
            seconds = stored.shrink.seconds * max(2, steps // stored.steps)
            words += f" --keep {self.bar:g} --seconds {seconds:g}"
        return words


def _typed(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
