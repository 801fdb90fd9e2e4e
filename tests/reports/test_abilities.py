from dataclasses import replace

import numpy as np

from distill.evaluation.comparison import Baseline, CaseComparison, Comparison
from distill.evaluation.conditions import CALM, Condition
from distill.evaluation.episodes import Episodes
from distill.reports.abilities import abilities_line, not_tried
from distill.settings.schema import RobustSettings


def episodes(mean, falls=0, fall_costs=500):
    fell = np.arange(50) < falls
    played = Episodes.of_returns(mean + np.sin(np.arange(50)) - fall_costs * fell)
    return replace(played, ended_early=fell, terminated=fell)


def line(**played):
    """For each kind: its size, and the student's and the teacher's episodes."""
    pairs = {CALM: (episodes(700), episodes(700))}
    pairs |= {Condition.of(RobustSettings(), k, size): rest for k, (size, *rest) in played.items()}
    floor = np.full(50, 200.0)
    compared = {c: Comparison(s, Baseline(t, floor, floor)) for c, (s, t) in pairs.items()}
    return abilities_line(CaseComparison(None, compared))


def test_one_line_says_what_both_can_do_with_the_ground_first():
    both = episodes(650), episodes(650)
    assert line(
        push=(0.75, *both), mass=(0.3, *both), slope=(15, *both), stairs_up=(0.08, *both)
    ) == (
        "Teacher and student handle stairs of 8 cm up; slopes of 15°; pushes of 0.75 m/s every 2 s."
    )


def test_a_low_score_or_more_falls_is_no_ability_and_nor_is_matching_a_teacher_that_fails():
    assert line(
        slope=(15, episodes(600), episodes(650)),
        rough=(0.1, episodes(680, falls=8, fall_costs=50), episodes(650)),
        stairs_up=(0.2, episodes(300), episodes(300)),
    ) == (
        "The student falls short of its teacher with slopes of 15°; rough ground of 10 cm. "
        "Even the teacher struggles with stairs of 20 cm up."
    )


def test_what_was_not_played_is_named():
    untried = not_tried([CALM, Condition("push"), Condition("stairs_up")])
    assert "stairs down" in untried and "standing still" in untried
    assert "pushes" not in untried and "stairs up" not in untried


def test_a_student_that_stalls_falls_short_even_at_its_teachers_return():
    student, teacher = (replace(episodes(690), progress=np.full(50, x)) for x in (0.3, 0.9))
    assert line(stairs_up=(0.08, student, teacher)) == (
        "The student falls short of its teacher with stairs of 8 cm up."
    )
