"""Reading a policy from a skrl checkpoint and the settings beside it."""

import re

from distill.errors import InputError
from distill.importers import mlp
from distill.importers.chain import NotAChain
from distill.importers.mlp import USE_A_FUNCTION, Layer, StateDict
from distill.importers.policy_file import Options, PolicyFile
from distill.importers.settings_file import find_settings
from distill.importers.skrl.config import (
    MULTIVARIATE,
    Config,
)
from distill.importers.skrl.head import actions_of, distribution_of, log_sigma_of
from distill.importers.skrl.layers import (
    assumed_model,
    chain_of,
    check_model,
    layer_names,
    pop_linear,
)
from distill.importers.skrl.modules import Q_NETWORK, has_modules, read_modules
from distill.importers.skrl.statistics import statistics_of
from distill.policies.actions import FIXED_SIGMA, BoxActions
from distill.policies.fitting import OBSERVES
from distill.policies.network_policy import NetworkPolicy
from distill.policies.scores import Q_TEMPERATURE, Q_VALUES, SCORES

NAME = "a skrl checkpoint"


def recognises(file: PolicyFile) -> bool:
    return has_modules(file)


def read(file: PolicyFile, options: Options) -> NetworkPolicy:
    path, assumptions = file.path, options.assumptions
    config = Config(find_settings(path, "checkpoints", ("models", "agent"), assumptions))
    role, modules, files = read_modules(file, assumptions)
    tensors = StateDict(path, modules[role])
    sigmas = [name for name in tensors.remaining if re.fullmatch(r"log_?std\w*", name)]
    log_sigma = tensors.remaining.pop(sigmas[0]).ravel() if sigmas else None
    model = config.model(role, any("_container." in name for name in tensors.remaining))
    is_described = model is not None
    names = layer_names(tensors, is_described, assumptions)
    steps = [tensors.pop_rnn(name) or pop_linear(tensors, name) for name in names]
    tensors.refuse_remaining()
    distribution = distribution_of(model, role, modules, log_sigma is not None, assumptions)
    if model is None:
        model = assumed_model(path, steps, distribution, assumptions)
    else:
        check_model(model, config, path, dict(zip(names, steps, strict=True)), assumptions)
    try:
        chain = chain_of(steps, model)
        activation, squash = chain.finish()
    except NotAChain as error:
        order = "" if is_described else "If its layers run in another order, see --assume layers. "
        raise InputError(f"distill cannot run {path}: {error}. {order}{USE_A_FUNCTION}") from None
    if is_described and activation != "identity":
        assumptions.state("activation", activation, config.file)
    actions = actions_of(distribution, role, chain.width, model.scale, squash, assumptions)
    if role == Q_NETWORK:
        chain.layers[-1] = Layer(*(each / Q_TEMPERATURE for each in chain.layers[-1]))
        assumptions.state(SCORES, Q_VALUES, path)
    statistics = statistics_of(path, modules, config, model, chain.inputs, assumptions)
    policy = mlp.assemble(
        mlp.unbounded(chain.inputs),
        actions,
        chain.layers,
        log_sigma_of(log_sigma, model, distribution, actions),
        statistics,
        chain.cell,
        chain.encoder,
        activation=activation,
    )
    assumptions.default(OBSERVES, None)
    policy.format, policy.knows_spaces = "skrl", False
    policy.files = [str(each) for each in (*files, config.file) if each]
    is_fixed = isinstance(actions, BoxActions) and log_sigma is None
    notes = {
        f"it gives no σ, so it teaches with σ = {FIXED_SIGMA}": is_fixed,
        "it teaches with its σ before its last tanh, and not after it": squash and not is_fixed,
        "it teaches with its stored σ; skrl 1 sampled with σ²": distribution == MULTIVARIATE,
        f"it teaches softmax(Q / {Q_TEMPERATURE}) by default": role == Q_NETWORK,
        f"skrl has no {model.skipped}, so it trained with no activation there": model.skipped,
        "its actions are clipped to the action box once --env gives that": model.clips,
    }
    policy.remarks += [note for note, applies in notes.items() if applies]
    return policy
