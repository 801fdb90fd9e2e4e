"""The kernels of a GRU, and of convolutions, against autograd."""

import numpy as np
import pytest
import torch

from distill.kernels.inference import inference, last_states, stepping
from distill.maths.distributions import Gaussian
from distill.methods.imitation.losses import KlLoss, SmoothLoss
from distill.policies import heads
from distill.policies.cells import Memory
from distill.policies.images import Image
from distill.policies.networks import Network, Normaliser
from distill.settings.schema import OptimSettings
from distill.training.engine import open_engine
from distill.training.optimiser import Optimiser
from distill.training.sequences import sequence_spans, windows
from distill.training.update import Update

ROWS = 90
LOSS = KlLoss(Gaussian(2), "ts", np.float32([[-0.3] * 2, [0.4] * 2]))


def randomised(network, spread):
    rng = np.random.default_rng(0)
    network.flat_weights()[:] = torch.tensor(rng.normal(0, spread, len(network.flat_weights())))
    size = network.inputs
    network.normaliser.set(rng.normal(size=size), rng.uniform(0.5, 2, size), limit=2.0)
    inputs = rng.normal(size=(ROWS, size + network.state_size)).astype(np.float32)
    return inputs, {"label": rng.normal(0, 0.3, (ROWS, 4)).astype(np.float32)}


def gradient(network, loss, inputs, batch, order, fused, threads=1):
    optimiser = Optimiser("student", network, OptimSettings(max_grad_norm=0))
    with open_engine(threads, fused=fused) as engine:
        assert (engine.fuses(network) or engine.compiles_convolutions(network)) == fused
        metrics = engine.optimise([Update(optimiser, loss, inputs, batch, order, ROWS)], lr=0.0)
    return optimiser.gradient.numpy().copy(), metrics


def assert_same_gradient(*update):
    (ours, our_metrics), (torchs, metrics) = (gradient(*update, fused) for fused in (True, False))
    np.testing.assert_allclose(ours, torchs, atol=3e-5 * abs(torchs).max())
    assert our_metrics == pytest.approx(metrics, rel=1e-4)


@pytest.mark.parametrize("loss", [LOSS, SmoothLoss(LOSS, 3.0)], ids=["kl", "smooth"])
@pytest.mark.parametrize(
    ("size", "skip", "hidden"), [(1, True, ()), (7, False, (5,)), (18, True, (6, 4))]
)
def test_a_grus_gradient_through_sequences_of_uneven_lengths(size, skip, hidden, loss):
    memory = Memory("gru", size, skip=skip)
    network = Network(Normaliser(3), hidden, "tanh", heads.SharedSigma(2), memory)
    inputs, batch = randomised(network, 0.4)
    spans = sequence_spans(np.random.default_rng(1).random(ROWS) < 0.15, 5)
    firsts = np.flatnonzero(spans)
    order = windows(firsts, spans[firsts], np.arange(ROWS))
    assert len(order) > 16 and (order < 0).any()
    assert_same_gradient(network, loss, inputs, batch | {"follows": np.float32(spans == 0)}, order)

    for ours, torchs in zip(stepping(network, True)(inputs), network.step(inputs), strict=True):
        np.testing.assert_allclose(ours, torchs, atol=5e-6)
    whole = np.arange(ROWS).reshape(-1, 5)
    states = last_states(network, True, inputs, whole)
    np.testing.assert_allclose(states, network.step(inputs[whole])[1], atol=5e-6)


IMAGES = {
    "planes among other inputs": Image(2, (3, 13, 10), False, (5, 17, 3)),
    "stacked colour frames": Image(0, (6, 9, 12), True, (16, 4), frames=2),
    "sizes that drop pixels": Image(1, (1, 14, 14), False, (33, 2), 1, (5, 2), (4, 1)),
    "one place": Image(0, (2, 3, 3), False, (4,)),
}


@pytest.mark.parametrize("image", IMAGES.values(), ids=IMAGES)
def test_convolutions_and_their_gradient(image):
    network = Network(
        Normaliser(image.span.stop + 1), (6,), "tanh", heads.StateSigma(2, 1.0), encoder=image
    )
    inputs, batch = randomised(network, 0.15)
    np.testing.assert_allclose(inference(network)(inputs), network.infer(inputs), atol=1e-5)
    update = network, LOSS, inputs, batch, np.arange(37)
    assert_same_gradient(*update)
    np.testing.assert_array_equal(gradient(*update, True, 1)[0], gradient(*update, True, 3)[0])
