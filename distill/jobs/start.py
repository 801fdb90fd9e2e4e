"""Beginning from another run's policy, its discriminators, or both."""

import logging

import numpy as np

from distill.arrays import Tree
from distill.errors import InputError
from distill.evaluation.settling import refuse_open_guesses
from distill.importers.load import load_for, preview
from distill.policies.actions import is_same_scaling
from distill.policies.assumptions import refuse_unused
from distill.policies.file import load_module, module_arrays
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import Trainable
from distill.runs.folder import Run
from distill.settings.schema import StartSettings, Table
from distill.training.method import Method

log = logging.getLogger(__name__)

_TRUSTED_ROWS = 100_000  # what inherited statistics count as, so that they move slowly


def shape_of_start(chosen: Table) -> Table:
    """The layers and the view of any `start.policy`, which take the place of the preset's."""
    name = chosen.get("start.policy")
    policy = preview(name, assume=chosen.get("assume")) if name else None
    if not isinstance(policy, NetworkPolicy):
        return {}
    view = ",".join(policy.view_words or ())
    architecture, image = policy.architecture, policy.architecture.image
    shape: Table = {"policy.hidden": list(architecture.hidden), "observations.actor": view}
    if image:
        shape |= {
            f"policy.{key}": getattr(image, key) for key in ("channels", "kernels", "strides")
        }
        shape["policy.activation"] = architecture.activation
        shape["policy.history"] = architecture.inputs.frames - 1
    return shape


def start_from(settings: StartSettings, assume: Table, method: Method) -> None:
    if settings.policy:
        _take_policy(settings.policy, assume, method)
    if settings.discriminator:
        discriminators = getattr(getattr(method, "reward_model", None), "discriminators", ())
        if not discriminators:
            raise InputError(
                "this run has no discriminator for start.discriminator to begin. Add --demos FILE."
            )
        run = Run.at(settings.discriminator)
        saved = run.load_checkpoint()["loop"]["parts"]
        for each in discriminators:
            if each.name not in saved:
                raise InputError(
                    f"{run.path} has no {each.name.replace('_', ' ')}. Check start.discriminator."
                )
            _load(
                each.optimiser.network,
                saved[each.name]["network"],
                f"the {each.name} of {run.path}",
            )
        log.info("Starting from the discriminator of %s.", run.path)


def _take_policy(name: str, assume: Table, method: Method) -> None:
    theirs, ours = load_for(name, None, assume=assume), method.policy
    refuse_unused(assume, theirs.assumptions)
    refuse_open_guesses(theirs)
    if not isinstance(theirs, NetworkPolicy) or not is_same_scaling(theirs.actions, ours.actions):
        raise InputError(
            f"{name} is not a network with this run's actions, so it cannot be trained further. "
            "Distil it, and continue with `distill student --finetune`."
        )
    for field in dict.fromkeys(
        ours.architecture.__struct_fields__ + theirs.architecture.__struct_fields__
    ):
        values = [getattr(policy.architecture, field, None) for policy in (theirs, ours)]
        if values[0] != values[1]:
            raise InputError(
                f"start.policy has {field} = {values[0]}, and this run has {values[1]}. "
                "Give the run the same policy.* settings and observations.actor."
            )
    for key, network in ours.networks.items():
        _load(network, module_arrays(theirs.networks[key]), name)
    statistics, normaliser = getattr(method, "statistics", None), ours.network.normaliser
    if statistics is not None and normaliser.is_set:
        statistics.continue_from_normaliser(_TRUSTED_ROWS)
    elif statistics is not None:
        statistics.enabled = False
    log.info("Starting from the policy %s.", name)


def _load(network: Trainable, arrays: Tree, owner: str) -> None:
    ours, theirs = (
        {name: np.shape(a) for name, a in each.items()} for each in (module_arrays(network), arrays)
    )
    differing = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
    if differing:
        name = differing[0]
        raise InputError(
            f"{owner} does not fit this run: its {name} has the shape {theirs.get(name)}, not "
            f"{ours.get(name)}. Use the same environment, features and layers."
        )
    load_module(network, arrays)
