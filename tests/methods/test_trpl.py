"""Trust regions, and the full Gaussian that they can work on."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import sqrtm
from torch.distributions import MultivariateNormal, kl_divergence

import distill
from distill.maths.distributions import FullGaussian, Gaussian
from distill.methods.trpl import ProjectionSettings, projections
from distill.methods.trpl.layers import TrustRegion
from tests.helpers import QUICK

FAMILIES = pytest.mark.parametrize(
    "family", [Gaussian(3), FullGaussian(3)], ids=["diagonal", "full"]
)
REGIONS = pytest.mark.parametrize("name", projections.REGIONS)
SEEDS = st.integers(0, 2**32)


def pair(family, seed, gap):
    rng = np.random.default_rng(seed)
    old = rng.normal(0, 0.4, (6, family.width))
    return torch.tensor(old + gap * rng.normal(size=old.shape)), torch.tensor(old)


def normal(family, parameters):
    mean, covariance = family.moments(parameters)
    return MultivariateNormal(mean, covariance if covariance.ndim == 3 else covariance.diag_embed())


def reference_distances(name, new, old):
    """From the definitions, on whole matrices."""
    shift = (new.mean - old.mean)[..., None]
    of_means = (shift.mT @ old.precision_matrix @ shift).ravel()
    ours, theirs = new.covariance_matrix, old.covariance_matrix
    if name == "kl":
        return of_means / 2, kl_divergence(new, old) - of_means / 2
    if name == "frobenius":
        return of_means, (ours - theirs).square().sum((1, 2))
    root, old_root = (
        torch.tensor(np.array([sqrtm(a) for a in each.numpy()])) for each in (ours, theirs)
    )
    return of_means, (old_root.inverse() @ root - torch.eye(3)).square().sum((1, 2))


@pytest.mark.slow
@FAMILIES
@REGIONS
@settings(max_examples=15)
@given(SEEDS, st.floats(0.01, 1), st.floats(1e-3, 0.3), st.floats(1e-5, 0.05))
def test_a_projection_lands_on_its_bound_or_stays_inside(
    family, name, seed, gap, mean_bound, bound
):
    region = TrustRegion(
        family,
        ProjectionSettings(projection=name, mean_bound=mean_bound, covariance_bound=bound),
        False,
    )
    new, old = pair(family, seed, gap)
    before, after = (
        reference_distances(name, normal(family, p), normal(family, old))
        for p in (new, region.project(new, old))
    )
    torch.testing.assert_close(region.distances(new, old), before)
    for was, now, limit in zip(before, after, (mean_bound, bound), strict=True):
        torch.testing.assert_close(now, was.clamp(max=limit), rtol=1e-6, atol=1e-12)


@FAMILIES
@REGIONS
@pytest.mark.parametrize("gap", [0, 1e-4])
def test_a_policy_inside_the_bound_is_untouched(family, name, gap):
    new, old = pair(family, 0, gap)
    old[0], new[0] = 0, 0  # as in a new policy, whose eigenvalues are all equal
    projected = TrustRegion(family, ProjectionSettings(projection=name), False).project(
        new.requires_grad_(), old
    )
    torch.testing.assert_close(projected, new, rtol=0, atol=1e-12)
    torch.testing.assert_close(torch.autograd.grad(projected.sum(), new)[0], torch.ones_like(new))


@FAMILIES
@REGIONS
@pytest.mark.parametrize(
    ("options", "entropy"),
    [
        ({}, None),
        ({"mean_metric": "euclidean"}, 4.2),
        ({"entropy_first": True, "entropy_equal": True}, 4.2),
    ],
)
def test_a_projection_passes_gradcheck(family, name, options, entropy):
    new, old = pair(family, 1, 0.3)
    new[0] = old[0] + 1e-3  # one row inside
    region = TrustRegion(family, ProjectionSettings(projection=name, **options), False, entropy)
    assert torch.autograd.gradcheck(
        lambda p: region.project(p, old), new.requires_grad_(), fast_mode=True
    )


@FAMILIES
@given(SEEDS, st.floats(-2, 8), st.booleans())
def test_the_entropy_projection_meets_its_bound(family, seed, bound, equal):
    parameters = pair(family, seed, 0)[0]
    mean, covariance = family.moments(parameters)
    spread = family.covariance_parameters(projections.entropy_projection(covariance, bound, equal))
    before, after = (
        normal(family, p).entropy() for p in (parameters, torch.cat([mean, spread], 1))
    )
    torch.testing.assert_close(
        after, torch.full_like(before, bound) if equal else before.clamp(min=bound)
    )


def test_the_entropy_schedules():
    assert projections.entropy_bound(5, 1, 0.25, "linear") == 4
    assert projections.entropy_bound(5, 1, 0.2, "exponential") == 2


def test_the_full_gaussian_is_torchs():
    family = FullGaussian(3)
    p, q = pair(family, 0, 0.5)
    torch.testing.assert_close(family.kl(p, q), kl_divergence(normal(family, p), normal(family, q)))
    torch.testing.assert_close(family.log_prob(p, q[:, :3]), normal(family, p).log_prob(q[:, :3]))
    torch.testing.assert_close(family.entropy(p), normal(family, p).entropy())
    rows = p[:1].float().repeat(50_000, 1).numpy()
    covariance = np.cov(family.sample(rows, np.random.default_rng(0)).T)
    np.testing.assert_allclose(covariance, normal(family, p).covariance_matrix[0], atol=0.05)
    np.testing.assert_allclose(
        np.exp(2 * family.marginals(rows[:1])[0, 3:]), covariance.diagonal(), rtol=0.03
    )


@pytest.mark.slow
@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_papi_ends_each_update_within_its_bound(covariance):
    chosen = {
        "trpl.projection": "papi",
        "policy.covariance": covariance,
        "optim.schedule": "constant",
    }
    bounded = {}
    for lr in (1e-5, 3e-3, 0.1):
        run = distill.train_teacher(
            algo="trpl",
            steps=1024,
            settings=QUICK
            | chosen
            | {"optim.lr": lr, "optim.epochs": 8, "policy.activation": "relu"},
        )
        bounded[lr] = run.metrics["kl_bounded"]
    assert bounded[1e-5].max() < 1e-3 and bounded[0.1].max() <= 0.01501
    assert bounded[3e-3].max() == pytest.approx(0.015, rel=1e-3)
    assert run.metrics["epochs_undone"].any()


@pytest.mark.slow
def test_a_shared_sigma_follows_the_entropy_schedule_and_regression_pulls_the_mean_in():
    chosen = QUICK | {
        "policy.initial_log_sigma": -0.5,
        "optim.lr": 0.01,
        "trpl.regression_weight": 0,
        "trpl.float64": True,
        "optim.schedule": "constant",
    }
    entropy = {
        "trpl.entropy_schedule": "linear",
        "trpl.entropy_equal": True,
        "trpl.entropy_target": 1,
    }
    loose, pulled = (
        distill.train_teacher(
            algo="trpl", steps=1024, settings=chosen | entropy | {"trpl.regression_epochs": epochs}
        ).metrics
        for epochs in (0, 40)
    )
    first = np.log(2 * np.pi * np.e) - 1
    np.testing.assert_allclose(loose["entropy"], np.linspace(first, 1, 5)[:4], atol=1e-5)
    assert loose["sigma"][-1] == pytest.approx(
        np.exp((loose["entropy"][-1] - first) / 2 - 0.5), rel=0.05
    )
    assert pulled["mean_distance"].mean() < 0.035 < loose["mean_distance"].mean()
