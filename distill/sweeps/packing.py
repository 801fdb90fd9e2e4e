"""A run's job as bytes, with all that another process needs to train it."""

import pickle
from collections.abc import Mapping
from functools import partial

import cloudpickle
import gymnasium
from gymnasium.vector import VectorEnv

from distill import user_code
from distill.envs.make import is_batched, make_envs
from distill.envs.source import EnvSource
from distill.runs.folder import Run
from distill.settings.resolve import flatten
from distill.torch_defaults import own_defaults
from distill.training.job import Job
from distill.training.loop import Callback
from distill.training.trainer import Trainer
from distill.trees import texts_in


def can_run_beside_others(job: Job) -> bool:
    """Not if it has a GPU or ranks of its own, or an environment of which there is only one."""
    settings, given = job.settings, job.training_source()
    if settings.device != "cpu" or settings.workers > 1:
        return False
    sources = given.values() if isinstance(given, Mapping) else filter(None, [given])
    return not any(each.found_once("is only one", partial(_is_only_one, each)) for each in sources)


def packed(job: Job, run: Run) -> bytes | None:
    """None if it holds something of the user's that cannot be sent."""
    names = set(texts_in(flatten(job.settings)))
    specs = {name: gymnasium.registry[name] for name in names & gymnasium.registry.keys()}
    try:
        with user_code.by_value():
            return bytes(cloudpickle.dumps((job, run.path, specs)))
    except (pickle.PicklingError, TypeError, AttributeError):
        return None


@own_defaults()
def train_packed(content: bytes, callback: Callback) -> None:
    job, path, specs = pickle.loads(content)
    gymnasium.registry.update(specs)  # which the user's program may have registered
    Trainer(job, callback).resume(Run(path))


def _is_only_one(source: EnvSource) -> bool:
    if isinstance(source.given, VectorEnv) or source.vec_env is not None:
        return True
    if is_batched(source, "auto"):
        return False
    with make_envs(source, 2, backend="serial") as envs:
        return envs.is_only_copy
