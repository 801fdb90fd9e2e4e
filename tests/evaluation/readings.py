"""Policies that are known to be right, saved again in a form that leaves something open."""

import torch

import distill


def without_its_activation(policy, path="model_1.pt"):
    """An MLP in rsl_rl's layout with no YAML. Its statistics and scale go into its layers."""
    policy = policy if isinstance(policy, distill.Policy) else distill.load_policy(policy)
    network, actions = policy.network, policy.actions
    layers = [
        [each.weight.detach().clone(), each.bias.detach().clone()] for each in network.linears
    ]
    mean, scale, _ = network.normaliser.buffers()
    layers[0][0] *= scale
    layers[0][1] -= layers[0][0] @ mean
    size, gain = len(actions.scale), torch.tensor(actions.scale).float()
    weight, bias = (each[:size] for each in layers[-1])
    layers[-1] = [gain[:, None] * weight, gain * bias + torch.tensor(actions.offset).float()]
    weights = {"std": torch.full((size,), 0.1)}
    for number, (weight, bias) in enumerate(layers):
        weights |= {f"actor.{2 * number}.weight": weight, f"actor.{2 * number}.bias": bias}
    torch.save({"model_state_dict": weights}, path)
    return path
