"""What a run's JSON files must hold for them to be read back. They may hold more."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from distill.settings.schema import Count, CountOrZero, Seed, Widths

Figure = Annotated[float, Meta(ge=-1e300, le=1e300)]
# unfinished: cut off by the budget. hopeless: dropped after its first episodes.
# promising: likely to pass its confirmation.
Verdict = Literal["unfinished", "hopeless", "short", "promising", "rejected", "confirmed"]


class TeacherExamples(Struct):
    observations: Annotated[list[list[Figure]], Meta(min_length=1)]
    actions: list[list[Figure]]

    def __post_init__(self) -> None:
        if any(len({*map(len, rows)}) != 1 for rows in (self.observations, self.actions)):
            raise ValueError("its examples differ in length")


class Baseline(Struct):
    teacher_return_mean: Figure
    teacher_examples: TeacherExamples | None = None


class Summary(Struct):
    run: str
    env: str | None
    steps: CountOrZero
    seconds: Figure
    parameters: CountOrZero
    return_mean: Figure | None
    return_std: Figure | None
    episodes: CountOrZero
    versions: dict[str, str]
    eval_seed: Seed


class Played(Struct):
    return_std: Figure
    early_ends: CountOrZero | None = None
    action_rate: Figure | None = None


class Scored(Struct):
    teacher_return_mean: Figure
    teacher_return_std: Figure
    teacher_parameters: CountOrZero | None
    random_return_mean: Figure
    random_return_std: Figure
    score: Figure | None
    score_interval: tuple[Figure, Figure] | None
    teacher_early_ends: CountOrZero | None = None
    teacher_action_rate: Figure | None = None
    idle_return_mean: Figure = 0
    idle_return_std: Figure = 0
    idle_score: Figure = 0
    random_score: Figure = 0


class Cloned(Struct):
    held_out_error: Figure
    constant_error: Figure
    error_measure: str
    held_out_rows: Count


class Finetuning(Struct):
    kept: bool
    return_before: Figure
    return_after: Figure


class Finetuned(Struct):
    finetune: Finetuning


class Candidate(Struct):
    hidden: Widths
    parameters: Count
    size: int = field(name="rung")  # its number among the search's sizes
    effort: int
    score: Figure
    low: Figure
    high: Figure
    episodes: int
    verdict: Verdict
    finetuned: bool = False

    @property
    def passes(self) -> bool:
        return self.verdict in ("promising", "confirmed")


class Searched(Struct):
    candidates: list[Candidate]
    winner: CountOrZero
    hidden: Widths
    keep: Figure
    passed: bool
    untried: list[Count] = []
    undecided: list[Count] = []

    def __post_init__(self) -> None:
        if self.winner >= len(self.candidates):
            raise ValueError("its winner is not among its candidates")


# Each applies to a summary in which its key has a value.
SUMMARY_PARTS: dict[str, type[Struct]] = {
    "return_mean": Played,
    "teacher_return_mean": Scored,
    "held_out_error": Cloned,
    "finetune": Finetuned,
    **dict.fromkeys(Searched.__struct_fields__, Searched),
}
