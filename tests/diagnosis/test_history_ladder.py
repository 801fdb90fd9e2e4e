"""Which histories the diagnosis tries on a student that lacks a sensor, on constructed scores."""

from types import SimpleNamespace

import numpy as np
import pytest

from distill.diagnosis.experiment import Experiment
from distill.evaluation.comparison import Comparison
from distill.evaluation.episodes import Episodes
from distill.settings.resolve import resolve
from distill.settings.schema import StudentSettings
from tests.constructed import baseline_of_returns
from tests.export.test_export import random_policy

NOISE = np.random.default_rng(0).normal(0, 0.1, 32)


@pytest.mark.parametrize(
    ("scores", "tried", "found"),
    [
        ({2: 0.9, 4: 0.94, 8: 0.96, 16: 0.99}, [2, 4, 8], 8),  # the first to reach the bar
        ({2: 0.9, 4: 0.93, 8: 0.92, 16: 0.99}, [2, 4, 8], 4),  # longer has stopped helping
    ],
)
def test_histories_grow_until_one_reaches_the_bar_or_gains_nothing(
    monkeypatch, scores, tried, found
):
    def compare_in(case, condition, score):
        score = score if isinstance(score, float) else 0.8  # the student's own
        returns = Episodes.of_returns(100 * score + NOISE)
        return Comparison(returns, baseline_of_returns(100 + NOISE, np.zeros(32)))

    def trained(self, remedy):
        return scores.get(remedy.changes.get("policy.history"), 0.8)

    monkeypatch.setattr(Experiment, "_trained", trained)
    monkeypatch.setattr("distill.diagnosis.experiment.acting_as", lambda policy: policy)
    problem = SimpleNamespace(scorer=lambda *_: SimpleNamespace(compare_in=compare_in))
    settings = resolve(StudentSettings, {"env": "Pendulum-v1", "sensors.without": "2"})
    experiment = Experiment(random_policy("relu"), problem, None, None, settings, None, 100)
    remedies = experiment.remedies(SimpleNamespace(drifts=False, is_blind=False), False, False)
    diagnosis = experiment.diagnose(remedies, 0.95)
    histories = [each.remedy.changes.get("policy.history") for each in diagnosis.trials]
    assert list(filter(None, histories)) == tried
    assert diagnosis.verdict.remedy.changes == {"policy.history": found}
