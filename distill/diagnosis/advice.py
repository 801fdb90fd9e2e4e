"""What a report advises: a diagnosis in words, and commands that repeat what was found to work."""

import shlex
from dataclasses import asdict, dataclass

from distill.arrays import Tree
from distill.diagnosis.confusion import Confusion
from distill.diagnosis.evidence import Evidence
from distill.diagnosis.experiment import Diagnosis, Experiment, Remedy
from distill.evaluation.comparison import CaseComparison
from distill.evaluation.conditions import CALM
from distill.importers.load import absolute_name
from distill.runs.folder import CONFIG, Run
from distill.settings.schema import ShrinkSettings, StudentSettings, Table
from distill.settings.values import inline_toml

_NOTABLE_GAP = 0.03  # of a condition's score below the calm one
# The sections of a report's settings that change the task, and so what a student must learn.
_TASK = ("env", "env_kwargs", "env_wrappers", "randomize", "assume", "robust")
_MEANINGS = {
    "undertrained": "The student had not finished learning.",
    "stuck": "This student has stopped improving, but its size is not the cause.",
    "drifting": (
        "The student's small errors take it to states that it has not learnt to recover from."
    ),
    "not trained under disturbances": "The student has never met these disturbances.",
    "too small": "A larger network learns the task better.",
    "cannot tell the cases apart": "The student needs to know more of which case it is in.",
    "cannot see enough": (
        "The teacher acts on something that the student's inputs do not show, such as a velocity, "
        "the time or earlier steps."
    ),
}


def _confusion_words(confusions: list[Confusion]) -> str:
    others: dict[str, list[str]] = {}
    for each in confusions:
        others.setdefault(each.teacher, []).append(each.mistaken_for)
    pairs = "; or ".join(f"{name} from {', '.join(rest)}" for name, rest in others.items())
    return f"Where their teachers act differently, the student's inputs do not tell {pairs}."


@dataclass(frozen=True)
class Advice:
    run: Run
    stored: StudentSettings  # as the run was trained
    bar: float
    # What the report was given, which the commands repeat:
    inputs: dict[str, list[str]]  # the names of the environments and the teachers
    settings: Table
    min_score: float | None

    def diagnosis(
        self,
        found: Diagnosis,
        evidence: Evidence,
        experiment: Experiment,
        confusions: list[Confusion],
    ) -> Tree:
        tried = "; ".join(f"{each.remedy.words} reached {each.score:.3f}" for each in found.trials)
        facts = (
            f"Each trial trained for {experiment.steps:,} steps, and was scored on fresh episodes, "
            f"where the student has {found.score or 0:.3f}: {tried}."
        )
        command = self._report({"eval.episodes": 4 * experiment.settings.eval.episodes})
        verdict = found.verdict
        if verdict:
            explanation = f"{_MEANINGS[verdict.remedy.cause]} {facts}"
            if verdict.score < min(self.bar, 1):
                explanation += " That closes only a part of the gap."
            command = self._command(verdict.remedy, experiment)
        elif found.trials:
            explanation = (
                f"None of the remedies that were tried clearly helped, so the cause is unsure. "
                f"{facts} Longer trials may find it."
            )
            command = self._report({"report.trial_steps": 4 * experiment.steps})
        elif found.score is None:
            explanation = "The cause is unsure: on other episodes the teacher has no clear lead."
        else:
            explanation = (
                f"The low score may be chance: on other episodes the student scores "
                f"{found.score:.3f}. More episodes will tell."
            )
        if confusions:
            explanation = f"{_confusion_words(confusions)} {explanation}"
        if confusions and not verdict:
            explanation += (
                " A history or a recurrent cell tells cases apart if they respond differently to "
                "the student's actions. Otherwise it needs the case as an input."
            )
        if experiment.case.name:
            explanation += f" The trials were scored in {experiment.case.name}, its weakest case."
        return {
            **(
                {"confusions": list(map(asdict, confusions))}
                if len(experiment.problem.cases) > 1
                else {}
            ),
            "cause": verdict.remedy.cause if verdict else "unclear",
            "explanation": explanation,
            "command": command,
            "evidence": asdict(evidence),
            "trial_steps": experiment.steps,
            "score_before": found.score,
            "trials": [{"tried": each.remedy.words, "score": each.score} for each in found.trials],
        }

    def robustness_gap(self, compared: CaseComparison) -> Tree | None:
        """For a student that was trained on calm episodes, and does worse in some condition."""
        scores = {condition: score.value for condition, score in compared.scores.items()}
        least = min(self.bar, scores.get(CALM, 0) - _NOTABLE_GAP)
        weak = {condition: value for condition, value in scores.items() if value < least}
        if not weak or self.stored.robust.enabled:
            return None
        listed = "; ".join(f"{each.description} ({value:.2f})" for each, value in weak.items())
        explanation = f"It was trained on calm episodes, and scores lower with: {listed}."
        return {"explanation": explanation, "command": self._again(is_robust=True)}

    @property
    def _folder(self) -> str:
        return shlex.quote(str(self.run.path))

    def _flags(self, settings: Table) -> str:
        words = [
            f"--{key} {shlex.quote(name)}" for key, names in self.inputs.items() for name in names
        ]
        for key, value in settings.items():
            if key == "eval.adaptive" and not value and "eval.episodes" in settings:
                continue  # which that implies
            if key == "robust.enabled":
                words.append("--robust" if value else "--no-robust")
            elif key == "policy.hidden":
                words.append(f"--hidden {','.join(map(str, value))}")
            else:
                words.append("--set " + shlex.quote(f"{key}={inline_toml(value)}"))
        return "".join(f" {each}" for each in words)

    def _report(self, changes: Table) -> str:
        gate = "" if self.min_score is None else f" --min-score {self.min_score:g}"
        return f"distill report {self._folder}{gate}{self._flags(self.settings | changes)}"

    def _task_changes(self, is_robust: bool) -> Table:
        """The sizes of disturbances belong only in a command that has --robust."""
        sections = _TASK if is_robust else _TASK[:-1]
        changes = {k: v for k, v in self.settings.items() if k.partition(".")[0] in sections}
        changes.pop("robust.enabled", None)
        return (
            {"robust.enabled": is_robust} | changes
            if is_robust != self.stored.robust.enabled
            else changes
        )

    def _again(self, is_robust: bool, more: Table | None = None) -> str:
        """The command that repeats the run; with a teacher in the loop, if it had a data set."""
        command = "shrink" if isinstance(self.stored, ShrinkSettings) else "student"
        settings = {key: value for key, value in self.settings.items() if key.startswith("eval.")}
        settings |= {"dataset.file": ""} if self.stored.dataset.file else {}
        settings |= self._task_changes(is_robust) | (more or {})
        config = shlex.quote(str(self.run.path / CONFIG))
        return f"distill {command} --config {config}{self._flags(settings)}"

    def _command(self, remedy: Remedy, experiment: Experiment) -> str:
        stored, more, is_robust = self.stored, experiment.steps, experiment.settings.robust.enabled
        env = experiment.problem.cases[0].source.as_settings()["env"]
        teachers = set(map(absolute_name, self.inputs.get("teacher", ())))
        is_same = stored.env == env and teachers <= {stored.student.teacher}
        # Resuming one of these would lengthen another kind of training than the trial's.
        is_other = (
            stored.finetune.steps or stored.dataset.file or isinstance(stored, ShrinkSettings)
        )
        if is_same and not (is_other or remedy.changes or self._task_changes(is_robust)):
            return f"distill resume {self._folder} --steps {stored.steps + 2 * more}"
        steps = max(stored.steps, more) if remedy.changes else stored.steps + more
        words = f"{self._again(is_robust, remedy.changes)} --steps {steps}"
        if isinstance(stored, ShrinkSettings):
            words += f" --keep {self.bar:g}"
            if stored.shrink.seconds:
                words += f" --seconds {stored.shrink.seconds * max(2, steps // stored.steps):g}"
        return words
