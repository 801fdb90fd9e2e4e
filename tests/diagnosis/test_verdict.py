import pytest

from distill.diagnosis.verdict import Verdict
from distill.evaluation.score import Score
from distill.settings.resolve import resolve
from distill.settings.schema import ShrinkSettings, StudentSettings

STUDENT = resolve(StudentSettings, {"env": "Pendulum-v1"})
SEARCH = resolve(ShrinkSettings, {"env": "Pendulum-v1", "shrink.keep": 0.9})


@pytest.mark.parametrize(
    ("stored", "score", "min_score", "passed"),
    [
        (STUDENT, Score(0.95, (0.8, 1.0)), None, True),
        (STUDENT, Score(0.94, (0.93, 0.96)), None, False),
        (STUDENT, Score(0.94, (0.93, 0.96)), 0.9, True),
        (STUDENT, None, 0.0, False),
        (SEARCH, Score(0.92, (0.91, 0.93)), None, True),
        (SEARCH, Score(0.99, (0.89, 1.0)), None, False),  # a search goes by the lower end
        (SEARCH, Score(0.99, (0.89, 1.0)), 0.95, True),
    ],
)
def test_a_student_is_held_to_its_bar(stored, score, min_score, passed):
    assert Verdict.of(score, stored, None, min_score).passed is passed
