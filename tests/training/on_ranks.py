"""What tests.training.test_ranks.py runs on each of two real processes."""

import copy
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import distill
from distill.settings.schema import DistributedSettings, OptimSettings, Settings
from distill.training.distributed.ranks import open_group
from distill.training.engine import open_engine
from distill.training.loop import Loop
from distill.training.optimiser import Optimiser
from distill.training.statistics import SharedMoments
from distill.training.update import Update
from tests.helpers import QUICK
from tests.kernels.test_kernels import make_case


def compare_with_one_process(group):
    """The ranks have unequal shares of a batch, and rank 1's run out first."""
    for head, name, fused in [
        ("shared", "ppo", True),
        ("shared", "ppo", False),
        ("groups", "st", True),
    ]:
        network, loss, inputs, fields = make_case(head, name)
        own, joined = (
            Optimiser("actor", each, OptimSettings(max_grad_norm=0))
            for each in (network, copy.deepcopy(network))
        )
        order = np.arange(60, 67) if group.rank else np.arange(45)
        with open_engine(fused=fused, group=group) as engine:
            engine.optimise([Update(own, loss, inputs, fields, order, 20)], 1e-2)
        with open_engine(fused=False) as engine:
            for batch in (np.r_[:20, 60:67], np.r_[20:40], np.r_[40:45]):
                engine.optimise([Update(joined, loss, inputs, fields, batch, len(batch))], 1e-2)
        if not (group.rank and group.gathers):
            torch.testing.assert_close(own.mean, joined.mean, rtol=1e-4, atol=1e-6)
        torch.testing.assert_close(own.weights, joined.weights, rtol=0, atol=1e-5)
        assert len(np.unique(group.all_gather(own.weights.numpy()), axis=0)) == 1
    moments = SharedMoments(5, group)
    moments.add(inputs[order])
    np.testing.assert_allclose(moments.variance, inputs[np.r_[:45, 60:67]].var(0), rtol=1e-5)
    return ""


def gradients(mode):
    with open_group(
        Settings(workers=2, team=DistributedSettings(mode=mode)), compare_with_one_process
    ) as group:
        compare_with_one_process(group)


def checked_step(loop, step=Loop.step):
    """After each iteration the ranks have the same weights and statistics, from other episodes."""
    iteration, group = step(loop), loop.engine.group
    arrays = [
        a.numpy() for n in loop.method.policy.networks.values() for a in n.state_dict().values()
    ]
    for part in loop.method.components().values():
        optimiser = getattr(part, "optimiser", part)
        if isinstance(optimiser, Optimiser) and not part.per_rank:
            arrays.append(optimiser.weights.numpy())
        if isinstance(part, SharedMoments):
            arrays.append(part.variance)
    stream = loop.rng.bit_generator.state["state"]["inc"] % 2**40
    ours, theirs = group.all_gather(
        np.array([zlib.crc32(b"".join(a.tobytes() for a in arrays)), stream])
    )
    assert ours[0] == theirs[0] and ours[1] != theirs[1], loop.method
    return iteration


GRAPHS = {
    "algo": "gcpn",
    "demos": "a.smi",
    "gcpn.ppo_start": 1,
    "policy.hidden": 8,
    "gcpn.hidden": 8,
    "rollout.steps": 4,
}
TEACHERS = [
    {"env": "Hopper-v5", "rollout.envs": 5, "ppo.normalize_advantages": True, "eval.every": 300},
    {"env": "CartPole-v1", "algo": "a2c", "optim.epochs": 1},
    {"env": "CartPole-v1", "policy.memory": "gru"},
    {"env": "Hopper-v5", "balance.mode": "returns", "balance.waste_limit": 2},
    {"algo": "trpl", "trpl.entropy_schedule": "linear", "trpl.regression_epochs": 1},
    {"algo": "trpl", "trpl.projection": "papi", "optim.lr": 0.01},
    {"algo": "ppoc"},
    {"demos": "motion.npy", "motion.hidden": 8, "motion.threshold": 0.1},
    GRAPHS | {"gcpn.bonus": "wasserstein", "steps": 48},
]
STUDENTS = [
    {"env": "Pendulum-v1", "policy.memory": "lstm", "student.beta": 0.5, "finetune.steps": 512},
    {"dataset.file": "own.npz"},
]


def every_method():
    """Under a launcher: every rank makes these calls, and rank 0 alone has the files."""
    with mock.patch.object(Loop, "step", checked_step):
        for mode in ("allreduce", "gather"):
            for train, cases in (
                (distill.train_teacher, TEACHERS),
                (distill.train_student, STUDENTS),
            ):
                for chosen in cases:
                    train(
                        settings=QUICK
                        | {"steps": 512, "eval.episodes": 1, "team.mode": mode}
                        | chosen
                    )


def write_files(folder):
    rng = np.random.default_rng(0)
    Path(folder, "a.smi").write_text("CCO\nc1ccccc1")
    np.save(Path(folder, "motion.npy"), rng.normal(size=(20, 10)))
    np.savez(Path(folder, "own.npz"), obs=rng.normal(size=(99, 3)), acts=rng.normal(size=(99, 1)))
