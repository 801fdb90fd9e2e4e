"""The kernels against autograd and torch's Adam."""

import copy
import itertools

import numba
import numpy as np
import pytest
import torch

from distill import RunError
from distill.kernels import activations, layout, products
from distill.kernels.inference import inference
from distill.maths.distributions import Categorical, Gaussian
from distill.methods.critic import ValueLoss
from distill.methods.imitation.finetuning import KickstartLoss
from distill.methods.imitation.losses import HuberLoss, KlLoss, SmoothLoss
from distill.methods.options import kernels
from distill.methods.options.method import PerOption
from distill.methods.options.policy import option_columns
from distill.methods.ppo.losses import ClippedSurrogate
from distill.methods.trpl import ProjectionSettings
from distill.methods.trpl.layers import ProjectedSurrogate, TrustRegion
from distill.methods.trpl.projections import REGIONS
from distill.policies import heads, networks
from distill.settings.schema import OptimSettings
from distill.training.engine import open_engine
from distill.training.optimiser import Optimiser
from distill.training.steps import Steps
from distill.training.update import Update

ROWS = 150
HEADS = {
    "shared": lambda: heads.SharedSigma(3),
    "state": lambda: heads.StateSigma(3, max_log_sigma=0.5),
    "softmax": lambda: heads.Softmax([4]),
    "groups": lambda: heads.Softmax([2, 3]),
    "value": lambda: heads.Head(1),
}
OF_TWO_OPTIONS = {
    "two shared": lambda: heads.SharedSigma(6),
    "two state": lambda: heads.StateSigma(6, max_log_sigma=0.5),
    "two groups": lambda: heads.Softmax([2, 3, 2, 3]),
    "two values": lambda: heads.Head(2),
}
CASES = [(head, loss) for head in list(HEADS)[:-1] for loss in ("ppo", "ts", "st", "kickstart")]
CASES += [
    ("value", "value"),
    ("shared", "huber"),
    ("state", "huber"),
    ("state", "mse"),
    ("value", "clipped"),
]
CASES += [("shared", f"{name} {kind}") for name in REGIONS for kind in ("tight", "loose")]
CASES += [("shared", "smooth ts"), ("state", "smooth st"), ("state", "smooth huber")]
CASES += [(head, "options") for head in ("two shared", "two state", "two groups", "two values")]


def make_case(head, loss, activation="tanh", hidden=(13, 8)):
    rng = np.random.default_rng(0)
    network = networks.Network(
        networks.Normaliser(5), hidden, activation, (HEADS | OF_TWO_OPTIONS)[head]()
    )
    network.flat_weights()[:] = torch.tensor(rng.normal(0, 0.25, len(network.flat_weights())))
    network.normaliser.set(rng.normal(size=5), rng.uniform(0.5, 2, 5), limit=2.0)
    inputs = rng.normal(size=(ROWS, 5)).astype(np.float32)
    if loss == "options":
        one = "value" if head == "two values" else head.removeprefix("two ")
        _, loss, _, batch = make_case(one, "value" if one == "value" else "ppo")
        columns = np.arange(2)[:, None] if one == "value" else option_columns(loss.family, 2)
        kernel = kernels.option_squared_error if one == "value" else kernels.option_surrogate
        batch |= {"option": rng.integers(2, size=ROWS)}
        return network, PerOption(loss, columns, kernel), inputs, batch
    if loss.startswith("smooth"):
        network, inner, inputs, batch = make_case(head, loss.split()[1], activation, hidden)
        return network, SmoothLoss(inner, 1.7), inputs, batch
    if loss in ("value", "clipped"):
        returns, values = rng.normal(size=(2, ROWS)).astype(np.float32)
        clip = 0.3 * (loss == "clipped")
        return network, ValueLoss(0.25, clip), inputs, {"return": returns, "old_value": values}
    is_gaussian = head in ("shared", "state")
    family = Gaussian(3) if is_gaussian else Categorical(tuple(network.head.groups))
    other = network.infer(inputs + rng.normal(0, 0.5, inputs.shape).astype(np.float32))
    actions = family.sample(other, rng)
    old = family.log_prob(torch.tensor(other), torch.tensor(actions)).numpy()
    taken = {
        "action": actions,
        "old_log_prob": np.float32(old + rng.normal(0, 0.2, ROWS)),
        "advantage": np.float32(rng.normal(size=ROWS)),
    }
    surrogate = ClippedSurrogate(family, 0.2, 0.03)
    if loss == "ppo":
        return network, surrogate, inputs, taken
    if loss.endswith(("tight", "loose")):
        name, kind = loss.split()
        other[:, 3:] += np.float32([0.1, -0.2, 0.05])
        own = ProjectionSettings(projection=name, mean_bound=0.004, covariance_bound=0.005)
        if kind == "loose":
            own = ProjectionSettings(projection=name, mean_metric="euclidean", covariance_bound=9)
        projected = ProjectedSurrogate(TrustRegion(family, own, is_shared=True), 0.03)
        return network, projected, inputs, taken | {"old_distribution": other}
    limits = np.float32([[-0.3] * 3, [0.2] * 3]) if is_gaussian else None
    if is_gaussian:
        other[:, :3] = other[:, :3].clip(*limits)
    labels = {"label": other}
    if loss == "kickstart":
        both = KickstartLoss(surrogate, KlLoss(family, "ts", limits), 0.7)
        return network, both, inputs, taken | labels
    if loss in ("huber", "mse"):
        return network, HuberLoss(0.1 if loss == "huber" else np.inf, limits), inputs, labels
    return network, KlLoss(family, loss, limits, summed=loss == "st"), inputs, labels


def loss_on(picks, network, loss, inputs, batch):
    minibatch = {name: torch.tensor(field[picks]) for name, field in batch.items()}
    return loss(network(torch.tensor(inputs[picks])), minibatch)


@pytest.mark.parametrize("hidden", [(), (1,), (13, 8, 5)])
@pytest.mark.parametrize("activation", ["tanh", "relu", "elu", "silu"])
@pytest.mark.parametrize(("head", "loss"), CASES)
def test_outputs_terms_and_gradient_match_autograd(head, loss, activation, hidden):
    network, loss, inputs, batch = make_case(head, loss, activation, hidden)
    np.testing.assert_allclose(inference(network)(inputs), network.infer(inputs), atol=5e-6)
    optimiser = Optimiser("actor", network, OptimSettings())
    update = Update(optimiser, loss, inputs, batch, np.arange(ROWS), ROWS)
    steps = Steps(update, 0.0, layout.view(network), True)
    for picks in (np.random.default_rng(1).permutation(ROWS)[:67], np.array([5])):
        gradient = optimiser.gradient.fill_(np.nan).numpy()
        totals = steps.gradient(picks)
        value, metrics = loss_on(picks, network, loss, inputs, batch)
        parts = torch.autograd.grad(value, list(network.parameters()))
        expected = torch.cat([part.ravel() for part in parts]).numpy()
        np.testing.assert_allclose(gradient, expected, atol=2e-5 * max(abs(expected).max(), 0.1))
        sums = {name: values.sum().item() for name, values in metrics.items()}
        assert totals == pytest.approx(sums, rel=1e-4, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("max_grad_norm", "decay"), [(0.0, 0.0), (0.05, 0.3)])
@pytest.mark.parametrize(("head", "loss"), CASES)
def test_an_epoch_matches_torchs_adam(head, loss, max_grad_norm, decay, fused):
    network, loss, inputs, batch = make_case(head, loss)
    reference, order = copy.deepcopy(network), np.arange(ROWS - 5)  # ends on a minibatch of one
    adam = torch.optim.Adam(reference.parameters(), lr=3e-3, eps=1e-5)
    for picks in np.split(order, range(16, len(order), 16)):
        adam.zero_grad()
        loss_on(picks, reference, loss, inputs, batch)[0].backward()
        (decay / 2 * sum(layer.weight.square().sum() for layer in reference.linears)).backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), max_grad_norm or np.inf)
        adam.step()
    optimiser = Optimiser(
        "actor", network, OptimSettings(eps=1e-5, max_grad_norm=max_grad_norm, weight_decay=decay)
    )
    with open_engine(fused=fused) as engine:
        assert engine.fuses(network) == fused
        engine.optimise([Update(optimiser, loss, inputs, batch, order, 16)], lr=3e-3)
    assert optimiser.steps == 10
    torch.testing.assert_close(network.state_dict(), reference.state_dict(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("fused", [True, False])
def test_a_gradient_that_is_not_finite_is_named_and_not_applied(fused):
    network, loss, inputs, batch = make_case("value", "value")
    before, batch["return"][0] = network.flat_weights().clone(), np.nan
    update = Update(
        Optimiser("critic", network, OptimSettings()), loss, inputs, batch, np.arange(9), 4
    )
    with open_engine(fused=fused) as engine, pytest.raises(RunError, match="critic's gradient"):
        engine.optimise([update], lr=0.1)
    assert torch.equal(network.flat_weights(), before)


@pytest.mark.parametrize("name", ["tanh", "relu", "elu", "silu"])
def test_activations_are_accurate_everywhere_and_pass_nan_on(name):
    x = np.float32([*np.linspace(-25, 25, 100_001), 1e-20, -1e-20, 1e30, -1e30, np.nan])
    expected = networks.ACTIVATIONS[name](torch.tensor(x).double()).numpy()
    if name == "elu":  # torch 2.7 loses the smallest values
        expected = np.where(x < 0, np.expm1(x.clip(max=0).astype(float)), expected)
    numba.njit(activations.ACTIVATIONS[name][0], error_model="numpy")(x, x[:0])
    np.testing.assert_allclose(x, expected, rtol=1e-6, atol=2e-8 * (name == "silu"))


def test_exp_is_accurate_and_passes_nan_on():
    x = np.float32([*np.linspace(-87, 87, 2001), np.nan])
    exp = numba.njit(activations.exp)
    np.testing.assert_allclose([exp(value) for value in x], np.exp(x), rtol=1e-6)


def test_products_are_numpys_for_every_remainder_of_a_tile():
    rng = np.random.default_rng(0)
    multiply, transposed = map(numba.njit, (products.multiply, products.multiply_transposed))
    for rows, inner, count in itertools.product(range(1, 10), range(1, 6), (16, 48)):
        shapes = ((rows, inner), (inner, count), rows)
        weights, x, bias = (rng.standard_normal(shape, np.float32) for shape in shapes)
        # A further row of each result shows a write that goes too far.
        y, product = (np.full((rows + 1, n), 7, np.float32) for n in (count, inner))
        multiply(weights, x, bias, y[:-1])
        transposed(y[:-1], x, product[:-1])
        np.testing.assert_allclose(y[:-1], weights @ x + bias[:, None], atol=1e-5)
        np.testing.assert_allclose(product[:-1], y[:-1] @ x.T, atol=1e-4)
        assert (y[-1] == 7).all() and (product[-1] == 7).all()
