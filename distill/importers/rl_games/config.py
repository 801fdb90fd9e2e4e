"""What an rl_games YAML, Isaac Lab's agent.yaml or IsaacGymEnvs' config.yaml says of an actor."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from distill.errors import InputError
from distill.files import interpreting
from distill.importers.mlp import USE_A_FUNCTION
from distill.importers.reading import read_yaml
from distill.importers.settings_file import section, setting

PLAIN_SIGMA, LOG_SIGMA, SQUASHED = "continuous_a2c", "continuous_a2c_logstd", "continuous_a2c_tanh"
_MODELS = (
    *(PLAIN_SIGMA, LOG_SIGMA, SQUASHED, "continuous_amp"),
    *("discrete_a2c", "multi_discrete_a2c", "soft_actor_critic"),
)
_NETWORKS = ("actor_critic", "amp", "soft_actor_critic")
# By section: the settings that are read here, that the weights show, or that only training uses.
_KNOWN = {
    "network": {
        *("name", "separate", "space", "mlp", "rnn", "disc", "normalization", "log_std_bounds"),
        *("value_activation", "value_shape", "central_value", "joint_obs_actions"),
    },
    "mlp": {"units", "activation", "initializer", "regularizer", "d2rl", "norm_only_first_layer"},
    "rnn": {"name", "units", "layers", "layer_norm", "before_mlp", "concat_input", "concat_output"},
    "continuous": {
        *("mu_activation", "sigma_activation", "mu_init", "sigma_init"),
        *("fixed_sigma", "learn_sigma"),
    },
}
_Bound = Annotated[float, Meta(gt=0)]


@dataclass
class Config:
    """The defaults are rl_games' own, or None for what only a file can say."""

    file: Path | None = None
    model: str = LOG_SIGMA
    activation: str | None = None
    mu_activation: str = "None"
    sigma_activation: str = "None"
    units: list[int] | None = None
    has_rnn: bool | None = None
    before_mlp: bool | None = None
    normalises: bool | None = None
    rescales: bool = True  # it clips its outputs to ±1, and maps those to the box that it sees
    # What Isaac Lab's and IsaacGymEnvs' wrappers do:
    box: float | None = None  # the bound of the action box that rl_games sees
    clip_actions: float = math.inf
    clip_observations: float | None = math.inf  # None if it is in a file that we do not have
    groups: list[str] = field(default_factory=list)  # of observations, in the actor's order
    unknown: list[str] = field(default_factory=list)


def read_config(file: Path | None) -> Config:
    if file is None:
        return Config()
    root = read_yaml(file)
    with interpreting(file, "a file of rl_games' settings"):
        params = section(section(root, "train") or root, "params")
        network, model = section(params, "network"), section(params, "model")
        for name, known in ((network["name"], _NETWORKS), (model["name"], _MODELS)):
            if name not in known:
                raise InputError(
                    f"{file} builds its actor as {str(name)[:80]}; distill can run only "
                    f"{', '.join(known)}. {USE_A_FUNCTION}"
                )
        mlp, rnn, trainer = (
            section(network, "mlp"),
            section(network, "rnn"),
            section(params, "config"),
        )
        continuous = section(section(network, "space"), "continuous")
        sections = {"network": network, "mlp": mlp, "rnn": rnn, "continuous": continuous}
        config = Config(
            file,
            model=model["name"],
            activation=setting(mlp, "activation", str),
            mu_activation=setting(continuous, "mu_activation", str, "None"),
            sigma_activation=setting(continuous, "sigma_activation", str, "None"),
            units=setting(mlp, "units", list[int]),
            has_rnn=bool(rnn) and rnn.get("name") != "identity",
            before_mlp=setting(rnn, "before_mlp", bool, False),
            normalises=setting(trainer, "normalize_input", bool),
            rescales=bool(setting(trainer, "clip_actions", bool | float, True)),
            unknown=[
                f"{name}.{key}"
                for name, table in sections.items()
                for key in table
                if key not in _KNOWN[name]
            ],
        )
        if setting(trainer, "use_action_masks", bool):
            raise InputError(
                f"{file} has use_action_masks, and distill cannot take a mask from the "
                f"environment. {USE_A_FUNCTION}"
            )
        if config.units == [] and not config.before_mlp and setting(rnn, "concat_input", bool):
            raise InputError(
                f"{file} has concat_input and no MLP, so its rnn takes each observation twice, "
                f"which distill cannot do. {USE_A_FUNCTION}"
            )
        task = section(section(root, "task"), "env")
        if task:  # IsaacGymEnvs
            config.clip_observations = setting(task, "clipObservations", _Bound, math.inf)
            config.clip_actions, config.box = setting(task, "clipActions", _Bound, math.inf), 1.0
        elif section(params, "env"):  # Isaac Lab
            env = section(params, "env")
            config.clip_observations = setting(env, "clip_observations", _Bound, math.inf)
            config.clip_actions = setting(env, "clip_actions", _Bound, math.inf)
            config.box = config.clip_actions if config.clip_actions < math.inf else None
            config.groups = setting(section(env, "obs_groups"), "obs", list[str], [])
        elif trainer.get("env_name") == "rlgpu" and file.name != "agent.yaml":
            config.clip_observations, config.box = None, 1.0  # IsaacGymEnvs' file without its task
        return config
