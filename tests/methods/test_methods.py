from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import distill
from distill.maths.distributions import Gaussian
from distill.methods.imitation.losses import HuberLoss, KlLoss
from distill.storage import load_tree
from distill.training.buffer import Buffer
from distill.training.engine import Engine
from tests.constructed import prepared
from tests.helpers import QUICK, RANDOM_FLOOR, ROOT, Counter, Match, assert_same_weights, weights


@pytest.mark.slow
def test_ppo_learns_cart_pole():
    assert distill.train_teacher("CartPole-v1", steps=50_000).summary["return_mean"] > 400


@pytest.mark.slow
def test_ppo_learns_reacher():
    assert distill.train_teacher("Reacher-v5", steps=150_000).summary["return_mean"] > -6


@pytest.mark.slow
@pytest.mark.parametrize("kl", ["ts", "st"])
@pytest.mark.parametrize("env", ["Reacher-v5", "CartPole-v1"])
def test_a_student_learns(env, kl):
    run = distill.train_student(env=env, kl=kl, steps=12_000, settings={"eval.episodes": 10})
    assert run.summary["score"] > 0.97
    assert run.summary["parameters"] < run.summary["teacher_parameters"]
    assert run.metrics[f"kl_{kl}"][-1] < run.metrics[f"kl_{kl}"][0] / 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (spaces.Box(1000, 1002, (2, 3), np.float64), spaces.Box(100, 300, (2, 2), np.float64)),
        (spaces.Box(0, 255, (4, 4, 1), np.uint8), spaces.Box(-np.inf, np.inf, (1,))),
        (spaces.Box(-1, 1, ()), spaces.Box(np.float32([0, -0.5]), np.float32([np.inf, 1]))),
        (spaces.Discrete(4, start=2), spaces.Discrete(3, start=-1)),
        (
            spaces.Dict(b=spaces.Box(-1, 1), a=spaces.Discrete(2)),
            spaces.MultiDiscrete([3, 4], start=[1, -2]),
        ),
        (spaces.Tuple([spaces.MultiBinary(3), spaces.Box(-1, 1)]), spaces.MultiBinary(3)),
        (spaces.MultiDiscrete([3, 3]), spaces.Box(0, 6, (2,), np.int32)),
    ],
    ids=lambda space: type(space).__name__,
)
def test_every_kind_of_space_trains_and_distils(observations, actions):
    def env():
        return Match(observations, actions)

    quick = {"rollout.envs": 4, "rollout.steps": 64, "optim.lr": 3e-3, "optim.epochs": 6}
    teacher = distill.train_teacher(env, steps=5000, hidden=[16], settings=quick)
    assert teacher.summary["return_mean"] > 0.85
    student = distill.train_student(
        teacher, env, steps=3000, hidden=[8], settings=quick | {"optim.lr": 0.03}
    )
    assert student.summary["score"] > 0.9


@pytest.mark.slow
def test_the_torch_step_learns_with_an_activation_that_no_kernel_has():
    settings = {"policy.activation": "gelu", "optim.epochs": 40, "eval.episodes": 10}
    summary = distill.train_student(steps=6400, settings=settings | RANDOM_FLOOR).summary
    assert summary["update"] == "torch (cpu)" and summary["score"] > 0.95


@pytest.mark.parametrize("train", [distill.train_teacher, distill.train_student])
def test_fused_and_torch_runs_agree(train):
    fused, plain = (
        train(steps=256, out=str(flag), settings=QUICK | {"optim.fused": flag, "optim.eps": 1e-4})
        for flag in (True, False)
    )
    for name, array in weights(fused).items():
        np.testing.assert_allclose(array, weights(plain)[name], atol=1e-4, err_msg=name)
    for name in fused.metrics.keys() - {"seconds", "collect_seconds", "update_seconds"}:
        np.testing.assert_allclose(fused.metrics[name], plain.metrics[name], rtol=1e-3, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("train", [distill.train_teacher, distill.train_student])
def test_weights_follow_the_seed_and_not_the_threads_or_the_evaluation(train):
    one = train(env="Hopper-v5", steps=4096, threads=1, out="a", settings={"eval.episodes": 1})
    two = train(
        env="Hopper-v5",
        steps=4096,
        threads=2,
        out="b",
        settings={"eval.episodes": 3},
        callback=lambda _: distill.evaluate("b", episodes=1),
    )
    assert_same_weights(one, two)
    other = train(env="Hopper-v5", steps=4096, seed=1, out="c", settings={"eval.episodes": 1})
    with pytest.raises(AssertionError):
        assert_same_weights(one, other)


def test_the_first_ratio_is_one_although_statistics_move_and_actions_are_clipped():
    ratios = []

    def watch(self, update, lr):
        if update.optimiser.name == "actor":
            outputs = torch.tensor(update.optimiser.network.infer(update.inputs))
            log_prob = Gaussian(3).log_prob(outputs, torch.tensor(update.batch["action"]))
            ratios.append(np.exp(log_prob.numpy() - update.batch["old_log_prob"]))
            assert abs(update.batch["action"]).max() > 1
        return steps_of(self, update, lr)

    steps_of = Engine._steps
    with mock.patch.object(Engine, "_steps", watch):
        run = distill.train_teacher("Hopper-v5", steps=768, settings=QUICK | {"optim.epochs": 1})
    assert len(ratios) == 3 and distill.load_policy(run).network.normaliser.is_set
    np.testing.assert_allclose(ratios, 1, atol=1e-5)


@pytest.mark.parametrize(("ending", "last"), [("terminated", -1.0), ("truncated", 0.5)])
def test_a_time_limit_bootstraps_from_the_true_last_observation(ending, last):
    chosen = {"ppo.gamma": 0.5, "ppo.gae_lambda": 0, "ppo.critic_hidden": [], "rollout.steps": 4}
    with prepared(lambda: Counter(3, ending), chosen) as ppo:
        ppo.critic.optimiser.weights[:] = torch.tensor([1.0, 0.0])  # V(s) = s, the step count
        rollout = ppo.experience.rollout
        advantages, _ = ppo.critic.estimate(ppo.critic.inputs_of(rollout, rollout.rewards))
    assert advantages.reshape(4, 4)[:, 0].tolist() == [1.5, 1.0, last, 1.5]


def test_constant_advantages_and_a_minibatch_of_one_give_no_nan():
    settings = QUICK | {"optim.minibatch": 255, "ppo.normalize_advantages": True}
    run = distill.train_teacher(lambda: Counter(1), steps=512, settings=settings)
    assert all(np.isfinite(array).all() for name, array in weights(run).items() if "layers" in name)
    assert abs(distill.load_policy(run).network.normaliser(torch.tensor([[1e6]]))) == 10


def test_a_mean_past_the_box_costs_nothing_only_where_the_teacher_is_at_that_edge():
    loss = KlLoss(Gaussian(1), "ts", np.float32([[-1], [1]]))
    student = torch.tensor([[3.0, 0], [3.0, 0], [0.0, 0], [-3.0, 0]])
    teacher = torch.tensor([[1.0, 0], [0.0, 0], [1.0, 0], [1.0, 0]])
    assert loss(student, {"label": teacher})[1]["loss"].tolist() == [0, 4.5, 0.5, 8]


@pytest.mark.parametrize("delta", [0.3, np.inf])
def test_huber_and_squared_error_are_torchs(delta):
    ours, theirs = torch.randn(2, 50, 4, generator=torch.Generator().manual_seed(0))
    loss = HuberLoss(delta, np.float32([[-np.inf] * 2, [np.inf] * 2]))
    expected = torch.nn.functional.huber_loss(ours, theirs, "sum", min(delta, 1e9)) / 50
    torch.testing.assert_close(loss(ours, {"label": theirs})[0], expected)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["huber", "mse"])
def test_a_student_learns_by_an_error_in_the_mean(loss, cli):
    run = distill.train_student(steps=12_000, settings={"student.loss": loss, "eval.episodes": 10})
    assert run.summary["score"] > 0.97 and run.summary["loss"] == loss
    cli("student", "--env", "CartPole-v1", "--set", f"student.loss={loss}").refused("discrete")


@pytest.mark.parametrize(
    ("schedule", "betas"),
    [("linear", [1, 0.5, 0, 0]), ("exponential", [1, 1 / 32, 0, 0]), ("constant", [1, 1, 0, 0])],
)
def test_the_teacher_acts_with_probability_beta(schedule, betas):
    taken, asked = [], []

    class Watched(Counter):
        def step(self, action):
            taken.append(float(action[0]))
            return super().step(action)

    def teacher(observation):
        asked.append(observation)
        return [0.75]

    counts = []
    beta = {"student.beta": 1, "student.beta_share": 0.5, "student.beta_schedule": schedule}
    run = distill.train_student(
        teacher,
        Watched,
        steps=1024,
        settings=QUICK | beta | {"optim.lr": 1e-6, "rollout.backend": "serial"},
        callback=lambda _: counts.append((np.mean(np.equal(taken[-256:], 0.75)), len(asked))),
    )
    shares, labels = zip(*counts, strict=True)
    np.testing.assert_allclose(run.metrics["beta"], betas)
    np.testing.assert_allclose(shares, betas, atol=0.08)
    assert set(np.diff(labels)) == {256}  # each state is labelled once


@given(st.integers(1, 20), st.lists(st.integers(1, 30), min_size=1, max_size=8))
def test_the_buffer_keeps_exactly_the_newest_rows(capacity, sizes):
    buffer, rows = Buffer(capacity, 1, 1), np.arange(sum(sizes), dtype=np.float32)[:, None]
    for block in np.split(rows, np.cumsum(sizes)[:-1]):
        buffer.add(block, -block)
    first, second = buffer.columns
    assert sorted(first[:, 0]) == list(rows[-capacity:, 0]) and (second == -first).all()
    assert buffer.newest(1)[0] == rows[-1]
    assert len(first.base) <= capacity


@pytest.mark.slow
def test_the_classic_experiment_takes_one_step_of_adam_per_environment_step():
    run = distill.train_student(config=ROOT / "examples/reacher_classic.toml", steps=120)
    saved = load_tree(run.path / "checkpoint.safetensors", "checkpoint")
    assert saved["loop"]["parts"]["student"]["adam"]["steps"] == len(run.metrics["kl_st"]) == 120
    assert run.summary["parameters"] == 10 * 64 + 64 + 64 * 64 + 64 + 64 * 2 + 2


def test_the_old_policy_stays_fixed_through_an_update():
    with prepared("Hopper-v5", {"optim.epochs": 3}) as ppo:
        taken, before = [], ppo.distributions(ppo.experience)
        for updates in ppo.epochs():
            taken.append(np.column_stack([updates[0].batch[k] for k in ("action", "old_log_prob")]))
            ppo.engine.optimise(updates, lr=1e-2)
        assert abs(ppo.distributions(ppo.experience) - before).max() > 0.1
    np.testing.assert_array_equal(taken, [taken[0]] * 3)


def test_a_students_statistics_are_those_of_all_that_it_saw_and_its_buffer_is_bounded():
    settings = QUICK | {"student.buffer": 100}
    run = distill.train_student(lambda _: [0.0], lambda: Counter(4), steps=512, settings=settings)
    normaliser = distill.load_policy(run).network.normaliser
    assert (normaliser.mean.item(), normaliser.scale.item()) == pytest.approx((1.5, 1.25**-0.5))
    parts = load_tree(run.path / "checkpoint.safetensors", "checkpoint")["loop"]["parts"]
    assert parts["statistics"]["count"] == 512 and len(parts["buffer"]["columns"][0]) == 100
