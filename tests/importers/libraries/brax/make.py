"""Make the parameter files in this folder, and expected.json, with Brax itself.

In an environment with requirements.txt installed, run: python make.py
With the path of a default PPO network that you trust, it writes published.json instead.
"""

import json
import sys
from pathlib import Path

import jax
import numpy as np
from brax.io import model
from brax.training.acme import running_statistics
from brax.training.agents.ars import networks as ars
from brax.training.agents.ppo import losses
from brax.training.agents.ppo import networks as ppo
from brax.training.agents.sac import networks as sac
from flax import core, linen

HERE = Path(__file__).parent
KEY = jax.random.PRNGKey(0)
NORMALISED = {"preprocess_observations_fn": running_statistics.normalize}
SMALL = {"policy_hidden_layer_sizes": (6, 5), "value_hidden_layer_sizes": (2,)}
rng = np.random.default_rng(0)


def scrambled(parameters):
    return jax.tree.map(lambda each: 0 * each + rng.normal(0, 0.5, each.shape), parameters)


def statistics(sizes):
    batch = jax.tree.map(lambda size: rng.normal(1, rng.uniform(0.5, 3, size), (64, size)), sizes)
    state = running_statistics.init_state(jax.tree.map(lambda each: each[0], batch))
    return running_statistics.update(state, jax.tree.map(jax.numpy.asarray, batch))


def made_up(size):
    observations = rng.normal(1, 2, (6, size))
    observations[4] *= 8  # Brax does not clip
    return observations.round(2)


def play(agent, networks, parameters, observations, key=None):
    inputs = jax.numpy.asarray(observations)
    inputs = {key: inputs} if key else inputs
    actions, _ = agent.make_inference_fn(networks)(parameters, deterministic=True)(inputs, KEY)
    outputs = networks.policy_network.apply(*parameters[:2], inputs)
    sigma = networks.parametric_action_distribution.create_dist(outputs).scale
    return {
        "observations": observations.tolist(),
        "actions": actions.tolist(),
        "sigma": abs(sigma).tolist(),
    }


def make(name, networks, assume, sizes=3, key=None, agent=ppo, saved=lambda each: each):
    parameters = statistics(sizes), scrambled(networks.policy_network.init(KEY))
    if agent is ppo:
        parameters += (networks.value_network.init(KEY),)
    model.save_params(HERE / name, saved(parameters))
    case = play(agent, networks, parameters, made_up(3), key)
    return {name: case | {"assume": {"normalize_observations": "true", **assume}}}


def make_ars():
    network = ars.make_policy_network(3, 2, **NORMALISED)
    parameters, observations = (statistics(3), scrambled(network.init(KEY))), made_up(3)
    model.save_params(HERE / "ars.pkl", parameters)
    actions, _ = ars.make_inference_fn(network)(parameters)(jax.numpy.asarray(observations), KEY)
    case = {"observations": observations.tolist(), "actions": actions.tolist()}
    return {"ars.pkl": case | {"assume": {"normalize_observations": "true"}}}


def make_all():
    def small(sizes=3, **options):
        return ppo.make_ppo_networks(sizes, 2, **SMALL, **NORMALISED, **options)

    def normal(**options):
        return small(distribution_type="normal", activation=linen.elu, **options)

    def named(each):
        return dict(zip(("normalizer_params", "policy_params", "value_params"), each, strict=True))

    privileged, alike = {"state": 3, "privileged_state": 5}, {"state": 3, "noisy": 3}
    swish, elu = {"activation": "swish"}, {"activation": "elu", "mean_clip_scale": "none"}
    model.save_params(
        HERE / "layer-norm.pkl",
        (
            statistics(3),
            sac.make_sac_networks(
                3, 2, hidden_layer_sizes=(4,), policy_network_layer_norm=True
            ).policy_network.init(KEY),
        ),
    )
    return {
        **make("ppo.pkl", small(), swish),
        **make(
            "ppo-raw-frozen.pkl",
            ppo.make_ppo_networks(3, 2, **SMALL, activation=linen.gelu),
            {"activation": "gelu_tanh", "normalize_observations": "false"},
            saved=lambda each: (each[0], core.freeze(each[1])),
        ),
        **make(
            "ppo-privileged-numpy.pkl",
            small(privileged, value_obs_key="privileged_state"),
            swish,
            privileged,
            "state",
            saved=lambda each: named(jax.device_get(each)),
        ),
        **make(
            "ppo-two-keys.pkl",
            small(alike, policy_obs_key="noisy"),
            swish | {"policy_obs_key": "noisy"},
            alike,
            "noisy",
            saved=lambda each: (each[0], losses.PPONetworkParams(*each[1:])),
        ),
        **make("normal-scalar.pkl", normal(), elu),
        **make("normal-log.pkl", normal(noise_std_type="log"), elu),
        **make(
            "normal-state.pkl",
            normal(noise_std_type="log", state_dependent_std=True),
            elu | {"noise_std_type": "log"},
        ),
        **make(
            "sac.pkl",
            sac.make_sac_networks(3, 2, hidden_layer_sizes=(6, 5), **NORMALISED),
            {"activation": "relu"},
            agent=sac,
        ),
        **make_ars(),
    }


def published(path):
    parameters = model.load_params(path)
    inputs = len(parameters[0].mean)
    actions = len(parameters[1]["params"]["hidden_4"]["bias"]) // 2
    networks = ppo.make_ppo_networks(inputs, actions, **NORMALISED)
    return play(ppo, networks, parameters, (made_up(inputs) / 20).round(3))


if __name__ == "__main__":
    name = "published.json" if sys.argv[1:] else "expected.json"
    (HERE / name).write_text(
        json.dumps(published(sys.argv[1]) if sys.argv[1:] else make_all()) + "\n"
    )
