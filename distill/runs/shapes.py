"""What a run's JSON files must hold for them to be read back. They may hold more."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from distill.arrays import Tree
from distill.settings.schema import Count, CountOrZero, Seed, Widths

Finite = Annotated[float, Meta(ge=-1e300, le=1e300)]
# hopeless: far below `keep`. short: below it. promising: likely to pass its confirmation, which
# rejects or confirms it. too costly: over a budget on the target.
Verdict = Literal["too costly", "hopeless", "short", "promising", "rejected", "confirmed"]
# What ended a search: no size was left to try, its steps or its time were spent, or a callback.
Ending = Literal["sizes", "budget", "seconds", "callback"]


class TeacherExamples(Struct):
    observations: Annotated[list[list[Finite]], Meta(min_length=1)]
    actions: list[list[Finite]]

    def __post_init__(self) -> None:
        if any(len({*map(len, rows)}) != 1 for rows in (self.observations, self.actions)):
            raise ValueError("its examples differ in length")


class BaselineFile(Struct):
    teacher_return_mean: Finite
    teacher_returns: list[Finite] = []
    teacher_examples: TeacherExamples | None = None


class SummaryFile(Struct):
    run: str
    env: str | None
    steps: CountOrZero
    seconds: Finite
    parameters: CountOrZero
    return_mean: Finite | None
    return_std: Finite | None
    episodes: CountOrZero
    versions: dict[str, str]
    eval_seed: Seed


class Outcome(Struct):
    seconds: float
    eval_seed: int
    score: float | None = None
    score_interval: tuple[float, float] | None = None
    random_score: float = 0  # on the run's own scale, as is the next
    idle_score: float = 0
    shortfall: str | None = None  # why a search failed its best student, if not for its score


class EvaluationFields(Struct):
    return_std: Finite
    early_ends: CountOrZero | None = None
    action_rate: Finite | None = None


class ScoreFields(Struct):
    teacher_return_mean: Finite
    teacher_return_std: Finite
    teacher_parameters: CountOrZero | None
    random_return_mean: Finite
    random_return_std: Finite
    score: Finite | None
    score_interval: tuple[Finite, Finite] | None
    teacher_early_ends: CountOrZero | None = None
    teacher_action_rate: Finite | None = None
    idle_return_mean: Finite = 0
    idle_return_std: Finite = 0
    idle_score: Finite = 0
    random_score: Finite = 0


class ConditionRow(Struct):
    disturbance: str
    description: str
    size: Finite
    return_mean: Finite
    teacher_return_mean: Finite
    early_ends: CountOrZero
    teacher_early_ends: CountOrZero
    score: Finite | None
    score_interval: tuple[Finite, Finite] | None


class RobustFields(Struct):
    conditions: Annotated[list[ConditionRow], Meta(min_length=1)]
    worst_condition: str | None


class TeacherRow(ScoreFields, kw_only=True):
    name: str
    teacher: str | None
    env: str
    return_mean: Finite
    early_ends: CountOrZero
    worst_condition: str | None = None


class HeldOutRow(TeacherRow, kw_only=True):
    scored_against: str


class SeveralTeachersFields(Struct):
    teachers: Annotated[list[TeacherRow], Meta(min_length=1)]
    worst_teacher: str
    held_out: list[HeldOutRow] = []


class TargetCost(Struct):
    name: str
    compiler: str
    flash_bytes: Count
    stack_bytes: CountOrZero
    instructions: Count
    library_functions: list[str]
    clock_mhz: Finite | None
    least_microseconds: Finite | None


class TargetFields(Struct):
    target: TargetCost


class CloningFields(Struct):
    held_out_error: Finite
    constant_error: Finite
    error_measure: str
    held_out_rows: Count


class FinetuningResult(Struct):
    kept: bool
    return_before: Finite
    return_after: Finite


class FinetuningFields(Struct):
    finetune: FinetuningResult


class Candidate(Struct):
    hidden: Widths
    parameters: Count
    effort: int  # the pass of the search that trained it
    score: Finite = 0
    low: Finite = 0
    high: Finite = 0
    episodes: int = 0
    early_ends: CountOrZero | None = None  # among those episodes
    verdict: Verdict = "short"
    shortfall: str = ""  # why it failed, if not for its score
    finetuned: bool = False  # it has learned from the reward, or copied a candidate that had
    parent: CountOrZero | None = None  # the number of the candidate that it was made from
    trained_on: bool = False  # it is its parent after more training, and no new design
    rounds: CountOrZero = 0  # of PPO, at this size
    inputs: Count | None = None  # of its network
    worst_condition: str = "calm"  # of those that were played: the one that gave its score
    worst_teacher: str = ""  # with several, the case that gave it
    expected_cost: int | None = None  # on a target, before it was measured
    flash_bytes: Count | None = None  # this and the next as measured on a target
    instructions: Count | None = None

    @property
    def size(self) -> int:
        """What the search orders its candidates by."""
        return self.expected_cost or self.parameters

    def cost(self, objective: str) -> int:
        """Its `parameters`, `flash_bytes` or `instructions`."""
        return int(getattr(self, objective) or self.parameters)

    @property
    def passes(self) -> bool:
        return self.verdict in ("promising", "confirmed")


class SearchFields(Struct):
    candidates: list[Candidate]
    winner: CountOrZero
    hidden: Widths
    keep: Finite
    passed: bool
    ended_by: Ending
    larger_budget: Count | None = None  # to advise, if its own ended it
    unused_sensors: list[str] = []
    frames: tuple[Count, Count] = (1, 1)
    history: tuple[CountOrZero, CountOrZero] = (0, 0)
    untried: list[Count] = []
    undecided: list[Count] = []
    objective: Literal["parameters", "flash_bytes", "instructions"] = "parameters"
    budgets: dict[Literal["flash_bytes", "instructions"], Count] = {}

    def __post_init__(self) -> None:
        if self.winner >= len(self.candidates):
            raise ValueError("its winner is not among its candidates")


# A summary in which one of these keys has a value must also have that struct's fields.
_OPTIONAL_FIELDS: dict[str, type[Struct]] = {
    "return_mean": EvaluationFields,
    "teacher_return_mean": ScoreFields,
    "target": TargetFields,
    "conditions": RobustFields,
    **dict.fromkeys(SeveralTeachersFields.__struct_fields__, SeveralTeachersFields),
    "held_out_error": CloningFields,
    "finetune": FinetuningFields,
    **dict.fromkeys(SearchFields.__struct_fields__, SearchFields),
}


def checked_summary(summary: Tree) -> Tree:
    """Raises msgspec's ValidationError unless it holds all that its keys promise."""
    msgspec.convert(summary, SummaryFile)
    msgspec.convert(summary, Outcome)
    present = (kind for key, kind in _OPTIONAL_FIELDS.items() if summary.get(key) is not None)
    for kind in dict.fromkeys(present):
        msgspec.convert(summary, kind)
    return summary
