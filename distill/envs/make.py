"""Choosing the fastest back end that reproduces an environment."""

import logging
import os
import time
from contextlib import ExitStack, closing
from functools import cache
from statistics import median_high
from typing import Any

import gymnasium
import mujoco
from gymnasium.vector import VectorEnv

from distill.arrays import Tree
from distill.cpus import thread_count
from distill.envs import atari, classic_control, turns
from distill.envs.atari_vector import AtariEnvs
from distill.envs.autoreset import autoreset_mode
from distill.envs.base import Envs
from distill.envs.disturbances import DisturbedEnvs
from distill.envs.mujoco import tasks as mujoco_tasks
from distill.envs.mujoco.batch import IS_THREADED
from distill.envs.mujoco.task import MujocoTask
from distill.envs.processes import ProcessEnvs
from distill.envs.source import AnyEnv, EnvLike, EnvSource
from distill.envs.spaces import check_size
from distill.envs.task import Task
from distill.envs.task_envs import TaskEnvs
from distill.envs.task_view import TaskEnv, TaskVectorEnv
from distill.envs.vec_env import is_vec_env
from distill.envs.vector import VectorEnvs
from distill.envs.wrappers import refuse_running_statistics
from distill.errors import InputError
from distill.settings.schema import Backend
from distill.torch_defaults import callers_defaults

log = logging.getLogger(__name__)
_say_once = cache(log.info)

# Worker processes help once a step of all copies takes several round trips to a process.
_SLOW_SECONDS = 1.5e-3
_PROBE_STEPS = 9
# Arguments in a spec that say how an environment is run, and not what it is.
INCIDENTAL = {"render_mode", "num_envs", "vectorization_mode", "vector_kwargs", "wrappers"}
INCIDENTAL |= {"max_episode_steps"}  # which make_vec copies there from the spec itself


def task_for(source: EnvSource) -> Any:
    """The class of the batched task that reproduces it: only Gymnasium's own, with no arguments."""
    tasks = classic_control.TASKS | (mujoco_tasks.TASKS if IS_THREADED else {})
    if not source.is_plain or source.name not in tasks:
        return None
    spec = gymnasium.spec(source.name)  # which a user's code may have replaced
    is_stock = str(spec.entry_point).startswith("gymnasium.envs.")
    return (
        tasks[source.name] if is_stock and not (spec.kwargs or spec.additional_wrappers) else None
    )


def is_batched(source: EnvSource, backend: Backend, kind: type = Task) -> bool:
    """Whether all copies are stepped as one task of that kind, as far as its name shows."""
    if backend != "auto" or source.wrappers:
        return False
    if source.task_file:
        return True
    recipe = task_for(source) or source.recipe()
    return issubclass(recipe if isinstance(recipe, type) else type(recipe), kind)


def make_envs(source: EnvSource, count: int, threads: int = 1, backend: Backend = "auto") -> Envs:
    """A batch of `count` environments. A user's vector environment keeps its size.

    Of a simulator with rsl_rl's interface it takes that many copies, or else all. An environment
    that can be open only once gives one copy, in which all batches take turns.
    """
    envs = make_undisturbed(source, count, threads, backend)
    return DisturbedEnvs(envs, source.disturbances) if source.disturbances else envs


@callers_defaults()
def make_undisturbed(source: EnvSource, count: int, threads: int, backend: Backend) -> Envs:
    """The batch that the source's disturbances would be applied to."""
    try:
        probe = source.make_or_share(num_envs=count)
    except Exception:
        envs = turns.borrow(source)
        if envs is None:
            raise
        return envs
    return _opened(source, probe, count, threads, backend)


def _opened(source: EnvSource, probe: Any, count: int, threads: int, backend: Backend) -> Envs:
    if is_vec_env(probe):
        from distill.envs.rsl_rl import RslRlEnvs  # worker processes have no need of torch

        return RslRlEnvs(source, probe, count)
    why = _why_slower(source)
    if why:
        _say_once(why)
    if "frameskip" not in source.kwargs:
        atari.refuse_double_skipping(probe)
    identity = {"task": source.task_file.identity} if source.task_file else identity_of(probe)
    envs = _choose_back_end(source, probe, count, threads, backend)
    envs.identity = identity
    return turns.offer(source, envs) if isinstance(envs, VectorEnvs) else envs


def simulator_envs(source: EnvSource) -> Envs | None:
    """All the copies of a simulator with rsl_rl's interface; None for any other environment."""
    recipe = source.recipe()
    is_task = isinstance(recipe, type) and issubclass(recipe, Task)
    is_unknown = source.vec_env is None and callable(recipe) and not is_task
    if is_unknown:
        made = source.make_or_share(num_envs=1)
        if not is_vec_env(made):
            made.close()
    return None if source.vec_env is None else make_envs(source, source.vec_env.num_envs)


def _why_slower(source: EnvSource) -> str | None:
    """For an environment that a newer MuJoCo would step faster: words that say so."""
    is_stock = source.name in mujoco_tasks.TASKS
    if IS_THREADED or not (is_stock or is_batched(source, "auto", MujocoTask)):
        return None
    how = "through Gymnasium" if is_stock else "in a plain loop"
    return (
        f"MuJoCo {mujoco.__version__} has no mujoco.batch, so {source.name} is stepped {how}. "
        "MuJoCo 4.2 is faster."
    )


def gymnasium_env(
    task: EnvLike, num_envs: int | None = None, *, render_mode: str | None = None, **kwargs: Any
) -> AnyEnv:
    """A task file or a `Task` for other tools: one environment, or a vector of `num_envs`."""
    source = EnvSource.of(task, {"env_kwargs": kwargs})
    env = source.make(render_mode=render_mode)
    if not isinstance(env, TaskEnv):
        raise InputError(f"{source.name} is neither a task file nor a distill.Task.")
    if num_envs is None:
        return env
    env.close()
    return TaskVectorEnv(TaskEnvs(source.name, env.make_task(), num_envs, thread_count(0)))


def identity_of(env: AnyEnv) -> Tree | None:
    """The environment's registered id and numeric arguments. Strings may be paths, which move."""
    spec = env.spec
    if spec is None:
        return None
    numbers = {k: v for k, v in spec.kwargs.items() if type(v) in (bool, int, float)}
    return {"id": spec.id, "arguments": {k: v for k, v in numbers.items() if k not in INCIDENTAL}}


def _choose_back_end(
    source: EnvSource, probe: AnyEnv, count: int, threads: int, backend: Backend
) -> Envs:
    workers = min(threads, count)
    if isinstance(probe, VectorEnv):
        return _vector_envs(source, probe)
    with closing(probe):
        check_size(source.name, probe.observation_space)
        refuse_running_statistics(source.name, probe)
        if backend == "auto" and isinstance(probe, TaskEnv):
            return TaskEnvs(source.name, probe.make_task(), count, threads, source.info_keys)
        kind = task_for(source) if backend == "auto" else None
        if kind:
            return TaskEnvs(source.name, kind(probe), count, threads)
        if backend == "auto" and AtariEnvs.reproduces(source):
            return AtariEnvs(source, probe, count, threads)
        may_use_workers = backend == "auto" and workers > 1 and os.name == "posix"
        is_slow = may_use_workers and count * _step_seconds(probe) > _SLOW_SECONDS
    if is_slow or backend == "processes":
        try:
            return ProcessEnvs(source, count, workers)
        except Exception as error:
            cause = f"{source.name} cannot run in worker processes ({str(error).splitlines()[-1]})"
            if backend == "processes":
                raise InputError(f"{cause}. Use --set rollout.backend=serial.") from None
            log.info("%s, so it runs in this one.", cause)
    return turns.serial_envs(source, count)


def _vector_envs(source: EnvSource, vector: VectorEnv) -> VectorEnvs:
    is_borrowed = isinstance(source.given, VectorEnv)
    with ExitStack() as if_refused:
        if not is_borrowed:
            if_refused.callback(vector.close)
        check_size(source.name, vector.single_observation_space)
        refuse_running_statistics(source.name, vector)
        mode = source.found_once("autoreset", lambda: autoreset_mode(source.name, vector))
        if_refused.pop_all()
    return VectorEnvs(source.name, vector, is_borrowed, source.info_keys, mode)


def _step_seconds(env: gymnasium.Env) -> float:
    """The median time of a few random steps."""
    env.action_space.seed(0)
    env.reset(seed=0)
    times: list[float] = []
    while len(times) < _PROBE_STEPS and sum(times) < 0.1:
        action = env.action_space.sample()
        start = time.perf_counter()
        _, _, terminated, truncated, _ = env.step(action)
        times.append(time.perf_counter() - start)
        if terminated or truncated:
            env.reset()
    return median_high(times)
