"""Action masks, for teachers, students, PPO and exports."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from sb3_contrib import MaskablePPO

import distill
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.policies.masks import Mask
from tests.helpers import BRIEF, QUICK, assert_same_run, crash_at
from tests.jobs.doors import Doors, DoorsAndBell

DOORS = "tests.jobs.doors:Doors"
BEST, RANDOM = 10 * 2 / 3, 10 / 2  # the mean of the larger of two uniform prizes, and of one
LEARNS = QUICK | {"eval.episodes": 100, "optim.epochs": 4}


def greedy(observation):
    """It knows nothing of masks, and prefers the larger prizes."""
    return torch.distributions.Categorical(logits=20 * torch.tensor(observation))


def states(count=200):
    rng = np.random.default_rng(0)
    return rng.random((count, 4), np.float32), rng.random((count, 4)).argsort(1) < 2


def test_a_mask_renormalises_each_group():
    given = torch.tensor([[0.1, 0.2, 0.7, 0.5, 0.5]]).log()
    masked = Mask(slice(1, 6), (3, 2)).applied(given, torch.tensor([[9.0, 1, 1, 0, 0, 1]]))
    np.testing.assert_allclose(masked.exp(), [[1 / 3, 2 / 3, 0, 0, 1]], atol=1e-6)


def test_a_mask_of_the_wrong_size_is_refused():
    class Short(Doors):
        def action_masks(self):
            return self.open[:3]

    with pytest.raises(InputError, match=r"gave 3 flags.*must give 4"):
        make_envs(EnvSource.of(Short), 1).reset([0])


@pytest.mark.slow
def test_a_student_learns_among_the_allowed_actions_and_its_files_take_the_mask():
    run = distill.train_student(greedy, DOORS, steps=6000, settings=LEARNS | {"optim.lr": 0.01})
    assert run.summary["teacher_return_mean"] == pytest.approx(BEST, abs=0.25)
    assert run.summary["random_return_mean"] == pytest.approx(RANDOM, abs=0.3)
    assert run.summary["score"] > 0.95
    policy, (prizes, masks) = distill.load_policy(run), states()
    due = policy.predict(prizes, action_masks=masks)[0]
    assert (due == (prizes * masks).argmax(1)).mean() > 0.9
    with pytest.raises(InputError, match="action_masks="):
        policy.predict(prizes)
    check = {"env": DOORS, "teacher": greedy, "episodes": 60, "min_score": -9}
    for name, options in (("a.onnx", {}), ("a.h", {}), ("b.h", {"integer": True}), ("a.pt", {})):
        assert distill.export_policy(run, name, **check, **options)["score"] > 0.8
    inputs, session = np.hstack([prizes, masks], dtype="f4"), onnxruntime.InferenceSession("a.onnx")
    np.testing.assert_array_equal(session.run(None, {session.get_inputs()[0].name: inputs})[0], due)
    np.testing.assert_array_equal(torch.jit.load("a.pt")(torch.tensor(inputs)), due)
    assert "action_mask" in Path("a.h").read_text()
    played = [distill.evaluate(each, DOORS, episodes=5).return_mean for each in (run, "a.onnx")]
    assert played[0] == played[1]
    assert distill.report(run, **check, settings=BRIEF)["passed"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"observe": "1:3"}, {"memory": "gru"}, {"kl": "st"}])
def test_any_student_keeps_to_the_mask(options):
    settings = QUICK | {"policy.history": 0 if "memory" in options else 1}
    run = distill.train_student(greedy, DOORS, steps=512, settings=settings, **options)
    policy, (prizes, masks) = distill.load_policy(run), states()
    chosen = policy.predict(prizes, deterministic=False, action_masks=masks)[0]
    assert masks[np.arange(len(masks)), chosen].all()
    assert np.isfinite(run.metrics["kl_st"]).all()
    assert distill.export_policy(run, "a.h", env=DOORS, episodes=4, min_score=-9)


@pytest.mark.slow
def test_ppo_learns_under_masks_and_resumes():
    env = "tests.jobs.doors:DoorsAndBell"
    settings = LEARNS | {"ppo.gamma": 0.0, "optim.lr": 0.01}
    run = distill.train_teacher(env, steps=8000, settings=settings)
    assert run.summary["return_mean"] > RANDOM + 0.7 * (BEST - RANDOM)
    with pytest.raises(ZeroDivisionError):
        distill.train_teacher(env, steps=1024, out="cut", settings=QUICK, callback=crash_at(2))
    assert distill.resume("cut").summary["steps"] == 1024


@pytest.mark.slow
def test_maskable_ppo_acts_as_it_does_at_home_as_an_object_and_as_a_file():
    model = MaskablePPO("MlpPolicy", DoorsAndBell(), seed=0)
    for parameter in model.policy.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    model.save("model.zip")
    env, total = DoorsAndBell(), 0.0
    for seed in range(5):
        observation, done = env.reset(seed=seed)[0], False
        while not done:
            masks = np.hstack(env.action_masks())
            action = model.predict(observation, deterministic=True, action_masks=masks)[0]
            observation, reward, _, done, _ = env.step(action)
            total += reward / 5
    for teacher in (model, "model.zip"):
        played = distill.evaluate(teacher, DoorsAndBell, episodes=5, seed=0)
        assert played.return_mean == pytest.approx(total)
    with pytest.raises(InputError, match="a student's file takes the mask"):
        distill.export_policy("model.zip", "model.onnx", normalizer="none")


def test_a_teacher_that_takes_masks_is_refused_where_there_are_none():
    def teacher(observation, action_masks):
        return int(np.argmax(action_masks))

    with pytest.raises(InputError, match=r"takes action masks.*--assume masks=none"):
        distill.evaluate(teacher, "CartPole-v1")
    assert distill.evaluate(teacher, "CartPole-v1", episodes=2, assume={"masks": "none"})


@pytest.mark.slow
def test_a_run_that_began_without_masks_goes_on_without(monkeypatch):
    monkeypatch.setattr(Doors, "step", lambda self, _: (self._draw(), 1.0, True, False, {}))
    with monkeypatch.context() as earlier:
        earlier.delattr(Doors, "action_masks")
        run, alone = (distill.train_teacher(DOORS, steps=512, settings=QUICK) for _ in range(2))
        distill.resume(alone, steps=1024)
    assert_same_run(distill.resume(run, steps=1024), alone)
    assert distill.export_policy(run, "a.onnx", env=DOORS, episodes=2, min_score=0)["inputs"] == 4
