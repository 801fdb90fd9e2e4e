"""What the settings of skrl's Runner, such as Isaac Lab's params/agent.yaml, say of a policy."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from distill.arrays import Tree
from distill.errors import InputError
from distill.files import interpreting
from distill.importers.mlp import USE_A_FUNCTION, activation_named
from distill.importers.reading import read_yaml
from distill.importers.settings_file import section, setting
from distill.settings.schema import Activation

OBSERVATION, STATE = "observation_preprocessor", "state_preprocessor"
GAUSSIAN, MULTIVARIATE, DETERMINISTIC = "gaussian", "multivariategaussian", "deterministic"
CATEGORICAL, MULTICATEGORICAL = "categorical", "multicategorical"
_CLASSES = (GAUSSIAN, MULTIVARIATE, DETERMINISTIC, CATEGORICAL, MULTICATEGORICAL)
# skrl puts no activation at all where its settings name any other, such as gelu.
_ACTIVATIONS = {
    *("elu", "leaky_relu", "relu", "selu", "sigmoid"),
    *("softmax", "softplus", "softsign", "tanh"),
}
# Settings that are read here, that only training uses, or that clip to the box as distill does.
_MODEL_KEYS = {
    *("class", "network", "output", "clip_log_std", "min_log_std", "max_log_std"),
    *("clip_actions", "clip_mean_actions", "initial_log_std", "fixed_log_std", "reduction"),
    *("unnormalized_log_prob", "input_shape", "hiddens", "hidden_activation"),
    *("output_shape", "output_activation", "output_scale"),
}
_NUMBER = r"\d+(?:\.\d*)?|\.\d+"
_OUTPUT = re.compile(
    rf"(?:(?P<before>{_NUMBER})\*)?(?:(?P<function>\w+)\()?(?P<source>\w+)(?(function)\))"
    rf"(?:\*(?P<after>{_NUMBER}))?"
)


@dataclass
class Model:
    """A policy's linear layers in order, and what follows them."""

    sizes: list[int | None]  # None for a size that only the environment gives
    activations: list[Activation]  # one after each layer
    indices: list[int] = field(default_factory=list)  # of hidden layers, in their nn.Sequential
    output_activation: Activation = "identity"
    scale: float = 1.0
    distribution: str | None = None
    log_sigma_range: tuple[float, float] = (-20.0, 2.0)
    clips: bool = False  # its deterministic actions, to the action box
    takes_states: bool = False  # from skrl 2 on, those are not the observations
    skipped: str | None = None  # an activation that skrl does not know, and so leaves out
    unknown: list[str] = field(default_factory=list)


@dataclass
class Preprocessor:
    epsilon: float = 1e-8
    clip: float = 5.0


class Config:
    def __init__(self, file: Path | None) -> None:
        self.file, self._root = file, read_yaml(file) if file else {}

    def preprocessors(self) -> dict[str, Preprocessor | None]:
        """Those that the file mentions, with None for one that it turns off."""
        if self.file is None:
            return {}
        with interpreting(self.file, "a file of skrl's settings"):
            agent = section(self._root, "agent")
            return {key: self._scaler(agent, key) for key in (OBSERVATION, STATE) if key in agent}

    def model(self, role: str, has_containers: bool) -> Model | None:
        """None if the weights are not those of the model that the file describes."""
        if self.file is None:
            return None
        with interpreting(self.file, "a file of skrl's settings"):
            models = section(self._root, "models")
            own = shared = section(models, role)
            if not own or not (has_containers or "hiddens" in own):
                return None
            if not has_containers and "output_activation" not in own:
                raise InputError(
                    f"{self.file} gives no output_activation for its {role}, and skrl's default "
                    "depends on the model. Add it there, as tanh or null."
                )
            if not setting(models, "separate", bool, True):  # the first role's network serves both
                shared = section(models, next(key for key in models if key != "separate"))
            containers = setting(shared, "network", list[dict[Any, Any]]) or [_old_network(shared)]
            model = self._layers(containers)
            self._add_output(model, own, containers[-1]["name"])
        return model

    def _scaler(self, agent: Tree, key: str) -> Preprocessor | None:
        name = setting(agent, key, str)
        if not name:
            return None
        if not name.endswith("RunningStandardScaler"):
            raise self._refusal(f"the {key} {name}")
        given = section(agent, f"{key}_kwargs")
        epsilon = setting(given, "epsilon", float, Preprocessor.epsilon)
        clip = setting(given, "clip_threshold", float, Preprocessor.clip)
        if not (0 <= epsilon < 1e30 and clip > 0):
            raise ValueError(f"{key}_kwargs has the epsilon {epsilon} and clip_threshold {clip}")
        return Preprocessor(epsilon, clip)

    def _layers(self, containers: list[Tree]) -> Model:
        sources = [str(each["input"]).strip().removeprefix("Shape.") for each in containers]
        model = Model([], [], takes_states=sources[0] == "STATES")
        allowed: tuple[str, ...] = ("STATES", "OBSERVATIONS")
        for container, source in zip(containers, sources, strict=True):
            if source not in allowed:
                raise self._refusal(f"a network with the input {source}")
            allowed, layers = (container["name"],), setting(container, "layers", list[Any], [])
            names = setting(container, "activations", str | list[str | None]) or [None]
            names = [names] if isinstance(names, str) else names
            if len(names) not in (1, len(layers)):
                raise ValueError(f"it has {len(names)} activations for {len(layers)} layers")
            index = 0
            for number, layer in enumerate(layers):
                kind = next(iter(layer)) if isinstance(layer, dict) else "linear"
                if isinstance(layer, str) or kind == "flatten":
                    index += 1
                    continue
                if kind != "linear":
                    raise self._refusal(f"a {kind} layer")
                size = layer[kind] if isinstance(layer, dict) else layer
                name = str(names[number % len(names)]).lower()
                model.sizes.append(size if isinstance(size, int) else None)
                model.activations.append(
                    activation_named(name, self.file) if name in _ACTIVATIONS else "identity"
                )
                model.indices.append(index)
                index += 1 + (name in _ACTIVATIONS)
                if name not in (*_ACTIVATIONS, "none", ""):
                    model.skipped = name
        return model

    def _add_output(self, model: Model, own: Tree, last_container: str) -> None:
        text = setting(own, "output", str) or _old_output(own)
        match = _OUTPUT.fullmatch("".join(text[:200].split()).replace("Shape.", ""))
        if match is None or match["source"] not in ("ACTIONS", "ONE", last_container):
            raise self._refusal(f"the output {text}")
        if match["source"] != last_container:
            model.sizes.append(None)
            model.activations.append("identity")
        function = match["function"] or "identity"
        if not setting(own, "unnormalized_log_prob", bool, True):
            if function != "softmax":
                raise self._refusal(f"probabilities from the output {text}")
            function = "identity"  # distill's own softmax takes its place
        model.output_activation = activation_named(function, self.file)
        model.scale = float(match["before"] or 1) * float(match["after"] or 1)
        name = setting(own, "class", str)
        if name:
            model.distribution = name.lower().removesuffix("mixin")
            if model.distribution not in _CLASSES:
                raise self._refusal(f"a model of the class {name}")
        low, high = model.log_sigma_range
        low, high = (
            setting(own, "min_log_std", float, low),
            setting(own, "max_log_std", float, high),
        )
        if not low <= high:
            raise ValueError(f"min_log_std is {low}, and max_log_std {high}")
        clips = setting(own, "clip_log_std", bool, True)
        model.log_sigma_range = (low, high) if clips else (-math.inf, math.inf)
        key = "clip_actions" if model.distribution == DETERMINISTIC else "clip_mean_actions"
        model.clips = setting(own, key, bool, False)
        model.unknown = [str(key) for key in own if key not in _MODEL_KEYS]

    def _refusal(self, what: str) -> InputError:
        return InputError(
            f"{self.file} has {what[:120]}, which distill cannot run. {USE_A_FUNCTION}"
        )


def _old_network(model: Tree) -> Tree:
    """The one container that the settings of skrl 1.2 and earlier stand for."""
    return {
        "name": "net",
        "input": model.get("input_shape", "STATES"),
        "layers": model["hiddens"],
        "activations": model.get("hidden_activation"),
    }


def _old_output(model: Tree) -> str:
    function = setting(model, "output_activation", str) or "identity"
    return f"{setting(model, 'output_scale', float, 1.0)} * {function}(ACTIONS)"
