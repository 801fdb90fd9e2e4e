"""Each method learns and teaches; and what makes no sense is refused."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

import distill
from distill.methods.ppo.balance import balanced
from distill.policies.images import find_picture
from distill.settings.schema import PolicySettings
from tests.constructed import prepared
from tests.helpers import QUICK, ROOT, Counter, Recall, weights

CORRIDOR = f"{ROOT}/examples/corridor.py:Corridor"
TRPL = {"algo": "trpl", "optim.epochs": 5, "optim.lr": 3e-3}
# Frobenius's bound does not scale with σ, and it learns slowly under Reacher's preset.
WIDE = {
    "ppo.gamma": 0.9,
    "ppo.gae_lambda": 1.0,
    "rollout.envs": 64,
    "policy.initial_log_sigma": -0.5,
}
METHODS = {
    "a2c": {"algo": "a2c", "optim.lr": 5e-3},
    "kl": TRPL,
    "wasserstein, full": TRPL | {"trpl.projection": "wasserstein", "policy.covariance": "full"},
    "frobenius, state": TRPL | {"trpl.projection": "frobenius", "policy.sigma": "state", **WIDE},
    "papi": {"algo": "trpl", "trpl.projection": "papi"},
    "ppoc": {"algo": "ppoc"},
    "shared trunk": {
        "ppo.shared_trunk": True,
        "ppo.value_clip": 0.2,
        "optim.minibatch": 256,
        "optim.lr": 1e-3,
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_each_method_learns_and_teaches(method):
    sizes = {} if method == "a2c" else {"rollout.steps": 16}
    teacher = distill.train_teacher("Reacher-v5", steps=60_000, settings=METHODS[method] | sizes)
    student = distill.train_student(teacher, steps=8000).summary
    assert teacher.summary["return_mean"] > -9.5  # standing still gets −12
    assert student["score"] >= 0.95


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--env CartPole-v1 --algo trpl", "discrete"),
        ("--env CartPole-v1 --set policy.covariance=full", "no covariance"),
        ("--memory gru --set balance.mode=filter", "unbroken sequences"),
        ("--algo ppoc --memory lstm", "--memory"),
        ("--algo a2c --set optim.epochs=3", "one step"),
        ("--algo trpl --set trpl.projection=papi --set policy.sigma=state", "one covariance"),
        ("--set trpl.projection=papi", "--algo trpl"),
        ("--set ppo.shared_trunk=true --set ppo.critic_lr=0.1", "one optimiser"),
        ("--set policy.encoder=cnn", "one image"),
        ("--algo trpl --set trpl.entropy_equal=true", "without a trpl.entropy_schedule"),
        ("--algo a2c --set ppo.clip=0.1", "clips no ratio"),
        ("--algo sac", "a2c"),
    ],
)
def test_a_senseless_combination_is_refused_before_training(flags, words, cli, tmp_path):
    cli("train-teacher", *flags.split()).refused(words)
    assert not list(tmp_path.iterdir())


def test_a2c_takes_one_step_along_the_policy_gradient():
    with prepared("Hopper-v5", {"algo": "a2c", "optim.max_grad_norm": 0}) as method:
        (updates,) = list(method.epochs())
        outputs = method.policy.network(torch.tensor(method.experience.inputs))
        batch = {name: torch.tensor(field) for name, field in method.experience.batch.items()}
        normal = torch.distributions.Normal(outputs[:, :3], outputs[:, 3:].exp())
        log_prob = normal.log_prob(batch["action"]).sum(1)
        loss = -(log_prob * batch["advantage"] + 0.01 * normal.entropy().sum(1)).mean()
        expected = torch.autograd.grad(loss, list(method.policy.network.parameters()))
        method.engine.optimise(updates, 1e-3)
    assert method.actor.steps == 1
    torch.testing.assert_close(
        method.actor.gradient, torch.cat([part.ravel() for part in expected])
    )


@pytest.mark.parametrize("env", ["Hopper-v5", "CartPole-v1"])
def test_one_option_is_ppo(env):
    settings = QUICK | {"optim.lr": 3e-4}
    ppo, ppoc = (
        weights(distill.train_teacher(env, steps=1024, settings=settings | chosen))
        for chosen in ({}, {"algo": "ppoc", "ppoc.options": 1})
    )
    np.testing.assert_equal({name: ppoc[name] for name in ppo}, ppo)


@pytest.mark.parametrize(("ending", "at_end"), [("terminated", 0), ("truncated", 0.5)])
def test_options_bootstrap_from_the_next_option_and_pay_to_end(ending, at_end):
    chosen = {
        "algo": "ppoc",
        "ppoc.cost": 0.02,
        "ppo.gamma": 0.5,
        "ppo.gae_lambda": 0,
        "ppo.scale_rewards": False,
    }
    with prepared(
        lambda: Counter(3, ending), chosen | {"rollout.envs": 8, "rollout.steps": 3}
    ) as method:
        for network in (
            method.critic.optimiser.network,
            method.policy.termination,
            method.policy.chooser,
        ):
            network.flat_weights().zero_()
        method.critic.optimiser.network.linears[-1].bias.data[:] = torch.tensor([2.0, 6.0])
        returns = sum(method.critic.estimate(method.experience.critic_inputs))
        list(method.epochs())
        duration = method.finish()["option_duration"]
    q, begins = (
        np.array([2, 6])[method.experience.batch["option"]].reshape(3, 8),
        method.experience.rollout.next_states()[..., 1] == 1,
    )
    assert duration == pytest.approx(24 / begins.sum())  # each episode is whole
    assert begins[0].all() and 0 < begins[1:].mean() < 1
    # The cost is 0.02 where a reward of 1 counts as 0.1. β is ½, and choosing anew is worth 4.
    ahead = [*(0.5 * (q[1:] - 0.2 * begins[1:])), at_end * (q[2] + 4 - 0.2) / 2]
    np.testing.assert_allclose(returns.reshape(3, 8), 1 + np.array(ahead), rtol=1e-6)


@pytest.mark.parametrize(("beta", "lasts"), [(0.6, 1), (0.1, 7)])  # 0.9⁷ < ½ < 0.9⁶
def test_without_sampling_an_option_lasts_for_its_median_duration(beta, lasts):
    with prepared(Counter, {"algo": "ppoc"}) as method:
        policy, state, begins = method.policy, None, []
    policy.termination.flat_weights().zero_()
    policy.termination.linears[-1].bias.data[:] = np.log(beta / (1 - beta))
    for _ in range(15):
        state = policy.predict([0.0], state)[1]
        begins.append(state[0, 1] == 1)
    assert np.flatnonzero(begins).tolist() == list(range(0, 15, lasts))


@pytest.mark.slow
def test_options_last_longer_the_more_it_costs_to_end_them(cli):
    chosen = {"ppoc.termination_lr": 3e-3, "optim.epochs": 2, "eval.episodes": 2}
    free, costly = (
        distill.train_teacher(algo="ppoc", steps=20_000, settings=chosen | {"ppoc.cost": cost})
        for cost in (0, 0.5)
    )
    assert costly.metrics["option_duration"][-1] > 2 * free.metrics["option_duration"][-1]
    np.testing.assert_allclose(free.metrics["option_0_share"] + free.metrics["option_1_share"], 1)
    drawn = cli("curves", free.path, "--metric", "option_*_share", "--json").json
    assert (
        drawn["metrics"] == ["option_0_share", "option_1_share"]
        and drawn["curves"][0]["label"] == "PPOC"
    )
    assert cli("inspect", free.path, "--json").json["options"] == 2
    assert distill.evaluate(free, episodes=2).return_mean == free.summary["return_mean"]
    cli("export", free.path, "--out", "p.h").refused("options", "distill student")


def test_the_samplers_follow_their_rules():
    rng, positive = np.random.default_rng(0), np.bool_([0, 0, 0, 1, 0, 0, 1, 1, 1, 0])
    assert balanced("filter", positive, 4, rng, False).tolist() == [0, 3, 4, 6]
    assert balanced("filter", positive[:6], 4, rng, False) is None
    assert balanced("filter", positive[:6], 4, rng, True).tolist() == [0, 3, 4, 5]
    assert balanced("returns", positive, 6, rng, False).tolist() == [3, 6, 7, 0, 1, 2]
    assert balanced("returns", positive[:7], 6, rng, False) is None
    drawn = balanced("oversample", positive[:6], 6, rng, False).tolist()
    assert drawn[:3] == [3, 3, 3] and len({*drawn[3:]} - {3}) == 3
    assert balanced("oversample", positive[:3], 2, rng, False) is None


def test_balancing_leaves_samples_out_only_after_the_advantages():
    chosen = {
        "balance.mode": "filter",
        "balance.waste_limit": 2,
        "ppo.returns": "plain",
        "ppo.gamma": 0.5,
    }
    sizes = {"rollout.envs": 1, "rollout.steps": 4, "ppo.scale_rewards": False}
    with prepared(lambda: Counter(3), chosen | sizes) as method:
        assert method.finish().items() >= {"positive": 4, "negative": 0, "wasted": 8}.items()
    np.testing.assert_allclose(method.experience.batch["return"], [1.75, 1.5, 1] * 4, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["filter", "oversample", "returns"])
def test_each_sampler_learns_a_sparse_task_and_teaches(mode):
    chosen = {
        "balance.mode": mode,
        "env_kwargs.reach": 4,
        "rollout.envs": 8,
        "optim.lr": 3e-3,
        "eval.episodes": 20,
    }
    teacher = distill.train_teacher(CORRIDOR, steps=20_000, settings=chosen)
    metrics = teacher.metrics
    assert teacher.summary["return_mean"] == 1 and metrics["wasted"].any()
    assert (metrics["positive"] + metrics["negative"] == 256).all() and abs(
        metrics["positive"] - 128
    ).min() <= 2
    assert (np.diff(metrics["steps"], prepend=0) >= metrics["wasted"]).all()
    assert distill.train_student(teacher, CORRIDOR, steps=4096).summary["score"] >= 0.95


class Spot(Recall):
    """The cue is whether a bar, drawn anywhere, lies flat or upright."""

    observation_space = Dict(last=Box(0, 1), picture=Box(0, 255, (12, 12, 1), np.uint8))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        picture, (row, column) = np.zeros((12, 12, 1), np.uint8), self.np_random.integers(8, size=2)
        picture[row : row + 1 + 4 * self.cue, column : column + 5 - 4 * self.cue] = 255
        return {"last": np.float32([0]), "picture": picture}, {}

    def step(self, action):
        observation, *outcome = super().step(action)
        return {"last": observation[1:], "picture": np.zeros((12, 12, 1), np.uint8)}, *outcome


@pytest.mark.slow
@pytest.mark.parametrize(("memory", "length"), [("none", 1), ("gru", 3)])
def test_a_cnn_solves_a_task_that_needs_pixels_and_teaches_it(memory, length):
    chosen = {
        "rollout.envs": 16,
        "rollout.steps": 12,
        "optim.lr": 3e-3,
        "optim.minibatch": 96,
        "optim.epochs": 3,
    }
    chosen |= {"policy.channels": "8,8", "env_kwargs.length": length, "rollout.backend": "serial"}
    options = {
        "env": Spot,
        "memory": memory,
        "hidden": [16],
        "steps": 9000 + 2000 * length,
        "settings": chosen,
    }
    teacher = distill.train_teacher(**options)
    assert teacher.summary["return_mean"] >= 0.98
    assert distill.load_policy(teacher).details()["convolutions"] == ["(8, 5, 5)", "(8, 2, 2)"]
    student = distill.train_student(teacher, **options)
    assert student.summary["score"] >= 0.95
    assert distill.export_policy(student, "p.h", Spot, episodes=20)["agreement"] == 1


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((9, 10), (1, 9, 10)),
        ((9, 10, 3), (3, 9, 10)),
        ((4, 9, 10), (4, 9, 10)),
        ((4, 9, 10, 3), (12, 9, 10)),
    ],
)
def test_an_image_is_found_however_it_is_laid_out(shape, expected):
    image = find_picture(Box(0, 255, shape, np.uint8), None, "auto").image(PolicySettings())
    assert image.shape == expected
    pixels = torch.arange(np.prod(shape)).double()  # in float32, each layout rounds differently
    planes = pixels.reshape(shape).movedim(-1, -3) if shape[-1] == 3 else pixels
    convolutions, maps = image.module().double(), planes.reshape(1, *expected)
    for layer in convolutions.layers:
        maps = layer(maps).relu()
    torch.testing.assert_close(convolutions(pixels[None]), maps.flatten(1))


@pytest.mark.slow
def test_shrink_searches_the_layers_after_a_cnn():
    def teacher(observation):
        return int(observation["picture"].any(0).sum() == 1)

    chosen = QUICK | {
        "policy.channels": [4],
        "shrink.efforts": 1,
        "finetune.steps": 256,
        "shrink.episodes": 4,
        "eval.episodes": 30,
        "rollout.backend": "serial",
    }
    run = distill.shrink(
        teacher, lambda: Spot(1), hidden=[3], steps=256, keep=9, seconds=6, settings=chosen
    )
    assert len(run.summary["candidates"]) > 2 and distill.load_policy(run).architecture.image
