"""The observation statistics of a skrl policy, from its RunningStandardScaler."""

from pathlib import Path

import numpy as np

from distill.arrays import Floats
from distill.errors import InputError
from distill.importers.mlp import USE_A_FUNCTION, Statistics
from distill.importers.settings_file import NONE, check_agreement
from distill.importers.skrl.config import OBSERVATION, STATE, Config, Model, Preprocessor
from distill.policies.assumptions import Assumptions


def statistics_of(
    path: Path,
    modules: dict[str, dict[str, Floats]],
    config: Config,
    model: Model,
    inputs: int,
    assumptions: Assumptions,
) -> Statistics | None:
    """skrl 1 calls observations states. In skrl 2 those differ, and each has its preprocessor."""
    stated = config.preprocessors()
    is_version_2 = OBSERVATION in modules or OBSERVATION in stated
    name = OBSERVATION if is_version_2 and not model.takes_states else STATE
    if OBSERVATION in modules and OBSERVATION not in stated and STATE in stated:
        stated = {OBSERVATION: stated[STATE]}  # as skrl 2 reads the settings of skrl 1
    found = modules.get(name)
    if name in stated:
        check_agreement(config.file, path, f"having a {name}", bool(stated[name]), bool(found))
    if not found:
        return None
    if not {"running_mean", "running_variance"} <= found.keys():
        raise InputError(f"{path} has a {name} that distill does not know. {USE_A_FUNCTION}")
    mean, variance = found["running_mean"].ravel(), found["running_variance"].ravel()
    if name == STATE and name not in stated:  # in skrl 2 it may be the critic's alone
        if len(mean) != inputs:
            reason = (
                f"{path} has a {STATE} for {len(mean)} values, and a policy that takes {inputs}, "
                "so those statistics may be its critic's."
            )
            assumptions.require("statistics", NONE, reason, (NONE,))
        if assumptions.default("statistics", STATE, (STATE, NONE)) == NONE:
            return None
    if len(mean) != inputs:
        raise ValueError(f"it has statistics for {len(mean)} inputs, and weights for {inputs}")
    scaler = stated.get(name) or Preprocessor()
    return Statistics(mean, np.sqrt(variance.clip(0)) + scaler.epsilon, np.array(scaler.clip))
