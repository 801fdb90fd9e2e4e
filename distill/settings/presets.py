"""Where a student's defaults differ from a teacher's, and what suits each standard task."""

import math
import re

from distill.settings.registry import built_in
from distill.settings.schema import (
    Settings,
    ShrinkSettings,
    StudentSettings,
    Table,
    TeacherSettings,
)
from distill.settings.task_files import QUADRUPED, is_task_file

TASK_FILE = "task files"  # they share one preset, which the quadruped's adds to

DEFAULTS: dict[type[Settings], Table] = {
    StudentSettings: {
        "steps": 200_000,
        "policy.hidden": [32, 32],
        "policy.sigma": "state",
        "rollout.envs": 16,
        "rollout.steps": 128,
        "optim.lr": 5e-3,
        "optim.epochs": 50,
        "optim.minibatch": 256,
        "optim.max_grad_norm": 1.0,
        "log.window": 16,
    },
}
DEFAULTS[ShrinkSettings] = DEFAULTS[StudentSettings] | {
    "steps": 40_000,
    "student.act": "sample",
    "optim.lr": 5e-3,
    "optim.epochs": 100,
    "eval.episodes": 200,
    # The step size that suits a student varies 50-fold. A small one must depart from its teacher.
    "finetune.steps": 120_000,
    "finetune.lr": 2e-3,
    "finetune.target_kl": 0.06,
    "ppo.clip": 0.3,
    "finetune.minibatch": 256,
    "finetune.kl_weight": 0.0,
    "finetune.critic_share": 0.1,
    "ppo.gamma": 0.98,
    "ppo.gae_lambda": 0.9,
    "shrink.fall_gamma": 0.993,
    "ppo.normalize_advantages": True,
    "ppo.recompute_advantages": False,
    "rollout.envs": 32,
    "rollout.steps": 96,
}

_OF_RETURNS = {"ppo.gamma", "ppo.gae_lambda", "ppo.normalize_advantages"}
_CLASSIC: Table = {"rollout.envs": 16, "rollout.steps": 128, "ppo.normalize_advantages": True}
_GAIT: Table = {"ppo.normalize_advantages": True, "optim.minibatch": 256}
# With σ from the state, a student gives up on the rare, hard states, which are where it falls.
_ROBOT_STUDENT: Table = {
    "policy.sigma": "shared",
    "student.act": "mean",
    "rollout.envs": 32,
    "rollout.steps": 64,
    "optim.lr": 1e-2,
    "optim.epochs": 100,
}

_PRESETS: dict[type[Settings], dict[str, Table]] = {
    TeacherSettings: {
        "Reacher": {
            "ppo.gamma": 0.95,
            "ppo.gae_lambda": 0.9,
            "policy.initial_log_sigma": -1.0,
            "rollout.envs": 40,
            "rollout.steps": 50,  # whole episodes
            "optim.minibatch": 125,
            "optim.lr": 6e-4,
        },
        # Without the rewards for its feet, Go1 is far slower to find a gait. Without
        # pushes it falls now and then when its command reverses.
        TASK_FILE: {
            "steps": 4_500_000,
            "policy.hidden": [128, 64],
            "policy.activation": "elu",
            "policy.initial_log_sigma": -1.0,
            "ppo.critic_hidden": [128, 64],
            "ppo.gamma": 0.975,
            "ppo.gae_lambda": 0.9,
            "ppo.entropy_weight": 0.004,
            "ppo.critic_lr": 1e-3,
            "ppo.normalize_advantages": True,
            "ppo.recompute_advantages": False,
            "rollout.envs": 128,
            "optim.epochs": 5,
            "optim.minibatch": 512,
            "optim.lr": 7e-4,
            "shaping.push": 1.0,
            "shaping.action_rate": -0.045,
            "shaping.bounce": -0.5,
            "shaping.roll_pitch_rate": -0.02,
            "shaping.tilt": -4.0,
            "shaping.falling": -30.0,
            "shaping.feet_air_time": 1.0,
            "shaping.feet_slip": -0.05,
            "shaping.feet_clearance": 5.0,
            "shaping.gait": 0.4,
        },
        QUADRUPED: {
            "ppo.entropy_weight": 0.003,
            "shaping.action_rate": -0.055,
            "shaping.height": -20.0,
            "shaping.pose": -0.05,
        },
        "Pusher": {"ppo.gamma": 0.95},
        "InvertedPendulum": {"steps": 300_000},
        # Without the entropy, falls become so rare that the policy drifts back into them.
        "InvertedDoublePendulum": {
            "ppo.gae_lambda": 0.97,
            "ppo.entropy_weight": 0.003,
            "rollout.steps": 64,
            "optim.minibatch": 256,
        },
        # A good stroke pays only hundreds of steps later.
        "Swimmer": {
            **_GAIT,
            "ppo.gamma": 0.9999,
            "ppo.gae_lambda": 0.99,
            "rollout.envs": 16,
            "rollout.steps": 250,
            "optim.lr": 6e-4,
        },
        "Hopper": {
            **_GAIT,
            "ppo.gamma": 0.993,
            "ppo.critic_lr": 2e-3,
            "rollout.envs": 32,
            "rollout.steps": 64,
            "optim.minibatch": 128,
            "optim.lr": 1e-3,
        },
        "Walker2d": {
            **_GAIT,
            "policy.initial_log_sigma": -1.0,
            "rollout.envs": 32,
            "rollout.steps": 128,
            "optim.lr": 6e-4,
        },
        "Ant": {
            **_GAIT,
            "ppo.gamma": 0.98,
            "ppo.gae_lambda": 0.8,
            "ppo.critic_lr": 1e-3,
            "policy.initial_log_sigma": -1.2,
        },
        # It learns far sooner from positions and velocities than from all 348 observations.
        "Humanoid": {
            **_GAIT,
            "steps": 2_500_000,
            "observations.actor": "0:45",
            "policy.hidden": [128, 128],
            "policy.initial_log_sigma": -0.7,
            "ppo.critic_hidden": [128, 128],
            "ppo.gamma": 0.98,
            "ppo.gae_lambda": 0.9,
            "ppo.critic_lr": 1e-3,
            "rollout.steps": 64,
            "optim.epochs": 6,
            "optim.lr": 5e-4,
        },
        "CartPole": {**_CLASSIC, "steps": 150_000},
        "Acrobot": {**_CLASSIC, "steps": 200_000},
        "Pendulum": {**_CLASSIC, "steps": 300_000, "ppo.gamma": 0.9, "optim.lr": 1e-3},
        "MountainCar": {**_CLASSIC, "steps": 500_000},
        "MountainCarContinuous": {
            **_CLASSIC,
            "steps": 200_000,
            "ppo.gamma": 0.999,
            "policy.initial_log_sigma": 0.5,
        },
    },
    StudentSettings: {
        # Measured to help where the teacher has a time feature that the student lacks.
        "Swimmer": {"policy.sigma": "shared", "student.act": "sample"},
        TASK_FILE: {**_ROBOT_STUDENT, "policy.hidden": [44, 44]},
        "Reacher": {"steps": 50_000, "rollout.steps": 50, "log.window": 64},
        **{task: {"steps": 50_000} for task in ("CartPole", "Acrobot", "Pendulum")},
    },
    ShrinkSettings: {
        TASK_FILE: {
            **_ROBOT_STUDENT,
            "steps": 80_000,
            "rollout.steps": 96,
            "shrink.fall_penalty": 5.0,  # since a robot's horizon is short
        },
    },
}


# Laid over the task files' preset, for a robot with two feet.
# A quadruped's rewards for high steps and a level base, and its hard pushes, hold a biped back.
BIPED: Table = {
    "mirror": True,
    "steps": 5_500_000,
    "policy.initial_log_sigma": -0.9,
    "ppo.gamma": 0.98,
    "ppo.gae_lambda": 0.85,
    "rollout.steps": 64,
    "optim.epochs": 10,
    "optim.minibatch": 1024,
    "shaping.push": 0.3,
    "shaping.command_seconds": 2.0,  # since it falls most often just after a change
    "shaping.falling": -80.0,
    "shaping.action_rate": -0.03,
    "shaping.bounce": 0.0,
    "shaping.roll_pitch_rate": 0.0,
    "shaping.tilt": -1.0,
    "shaping.feet_air_time": 0.0,
    "shaping.feet_clearance": 0.0,
    "shaping.gait": 0.5,
}

# And for a robot that has a height scan.
# A base that must stay level and still would not climb.
SEES_GROUND: Table = {
    "mirror": True,
    "steps": 4_000_000,
    "ppo.gamma": 0.98,
    "ppo.gae_lambda": 0.85,
    "rollout.steps": 64,
    "optim.minibatch": 1024,
    "shaping.push": 0.8,
    "shaping.sensor_noise": 2.0,  # or it trusts its scan, and a blind student falls on blocks
    "shaping.action_rate": -0.03,
    "shaping.bounce": -0.2,
    "shaping.tilt": -0.5,
    "shaping.height": -10.0,
    "shaping.pose": -0.02,
    "shaping.falling": -50.0,
    "ground.stairs": 0.14,
    "ground.rough": 0.1,
    "ground.slope": 20.0,
}


# Laid over the task's preset for PPO without demonstrations, and tuned for its worst seed.
PLAIN_PPO: dict[str, Table] = {
    "Walker2d": {
        "ppo.gamma": 0.993,
        "ppo.gae_lambda": 0.9,
        "ppo.critic_hidden": [128, 128],
        "ppo.critic_lr": 2e-3,
        "rollout.steps": 64,
    },
    "Ant": {
        "policy.initial_log_sigma": -1.5,
        "ppo.gamma": 0.99,
        "ppo.critic_hidden": [128, 128],
        "ppo.critic_lr": 0.0,  # the actor's
        "optim.lr": 5e-4,
    },
}


# Laid over the task's preset when the policy has a recurrent cell.
RECURRENT: dict[type[Settings], Table] = {
    TeacherSettings: {"optim.minibatch": 512, "optim.lr": 1e-3},
    StudentSettings: {"optim.minibatch": 512, "optim.epochs": 30, "finetune.minibatch": 512},
    ShrinkSettings: {"optim.minibatch": 512, "optim.epochs": 60, "finetune.minibatch": 512},
}


# Laid over the task's preset when the policy has convolutions.
_IMAGE_STUDENT: Table = {
    "policy.hidden": [64],
    "policy.activation": "relu",
    "policy.channels": [16, 16, 16],
    "policy.sigma": "shared",
    "student.beta": 1.0,  # or it would spend its first steps on states that it soon leaves behind
    "student.beta_share": 0.3,
    "rollout.envs": 16,
    "rollout.steps": 32,
    "optim.lr": 1.5e-3,
    "optim.epochs": 6,
    "optim.minibatch": 64,
}
IMAGE: dict[type[Settings], Table] = {
    TeacherSettings: {
        "policy.hidden": [128],
        "policy.activation": "relu",
        "ppo.entropy_weight": 0.01,
        "ppo.normalize_advantages": True,
        "ppo.recompute_advantages": False,
        "rollout.envs": 16,
        "rollout.steps": 64,
        "optim.lr": 5e-4,
        "optim.epochs": 4,
        "optim.minibatch": 128,
    },
    StudentSettings: {**_IMAGE_STUDENT, "steps": 100_000},
    ShrinkSettings: _IMAGE_STUDENT,
}
STACKED_FRAMES = 4  # where the environment gives one, which shows no velocity


# Laid over the task files' preset with --robust.
_ON_ANY_GROUND: Table = {
    "policy.hidden": [48, 40, 32],
    "policy.activation": "elu",
    "optim.lr": 5e-3,
    "robust.share": 0.25,  # since most episodes also have other ground or commands
    "student.buffer": 300_000,
    "student.smoothness": 0.05,  # or it chatters more than its teacher
}
ROBUST_ROBOT: dict[type[Settings], Table] = {
    StudentSettings: {**_ON_ANY_GROUND, "steps": 800_000},
    # A dozen conditions take long to score, so each candidate is worth more training.
    ShrinkSettings: {
        **_ON_ANY_GROUND,
        "steps": 200_000,
        "optim.epochs": 50,
        "shrink.rounds": 12,
        # Left to the reward, PPO walks better than its teacher, and falls when pushed at rest.
        "finetune.steps": 300_000,
        "finetune.target_kl": 0.03,
        "finetune.kl_weight": 0.03,
        "finetune.kl_share": 1.0,
        "shrink.fall_penalty": 15.0,
    },
}


# For a simulator with rsl_rl's interface. `simulator_preset` adds what depends on its size.
SIMULATOR: dict[type[Settings], Table] = {
    TeacherSettings: {
        "policy.hidden": [128, 64],
        "policy.activation": "elu",
        "policy.initial_log_sigma": 0.0,  # these simulators' tasks scale their actions for σ = 1
        "ppo.critic_hidden": [128, 64],
        "ppo.entropy_weight": 0.01,
        "ppo.normalize_advantages": True,
        "ppo.recompute_advantages": False,
        "rollout.steps": 24,
        "optim.epochs": 5,
        "optim.lr": 1.5e-3,
    },
    StudentSettings: {**_ROBOT_STUDENT, "steps": 200_000, "policy.hidden": [64, 64]},
    ShrinkSettings: {**_ROBOT_STUDENT, "steps": 80_000},
}


# With several teachers, these defaults grow with their number, up to this many times.
PER_TEACHER = {"steps": 8, "finetune.steps": 8}


def presets(kind: type[Settings]) -> dict[str, Table]:
    """By task, with those of the tasks that methods bring."""
    found = dict(_PRESETS.get(kind, {}))
    if kind is StudentSettings:
        for spec in built_in():
            found |= spec.student_presets
    return found


def simulator_preset(kind: type[Settings], chosen: Table, copies: int, limit: int | None) -> Table:
    """For a simulator with rsl_rl's interface, from its number of copies and its time limit.

    Its step takes about as long for thousands of copies as for a few, so these count its steps.
    """
    used = min(copies, chosen.get("rollout.envs", copies))
    table = SIMULATOR[kind] | {"rollout.envs": used * chosen.get("workers", 1)}
    if kind is TeacherSettings:
        batch = used * (table | chosen)["rollout.steps"]
        table |= {"steps": max(1_000_000, 500 * batch), "optim.minibatch": max(256, batch // 32)}
        return table | {"eval.episodes": _whole_waves(50, copies, 256)}
    is_search, length = kind is ShrinkSettings, min(limit or 1000, 1000)
    has_cell, least = chosen.get("policy.memory", "none") != "none", table["steps"]
    steps = max(least, used * length // 2 if is_search else 2 * used * length)
    # As many gradient steps in all as a robot's student takes on the least number of steps.
    epochs = 30 if has_cell else table["optim.epochs"]
    table |= {
        "steps": steps,
        "optim.epochs": min(epochs, max(1, round(epochs * least / chosen.get("steps", steps)))),
        "rollout.steps": min(64, max(32 if has_cell else 8, 2048 // used)),
        "eval.episodes": _whole_waves(200, copies, 1024)
        if is_search
        else _whole_waves(50, copies, 256),
        "log.window": max(16, used // 4),
    }
    if is_search:
        table |= {"shrink.episodes": _whole_waves(32, copies, 256), "finetune.steps": 3 * steps}
        table["finetune.minibatch"] = max(512 if has_cell else 256, used // 4)
    return table


def _whole_waves(least: int, copies: int, most: int) -> int:
    """Episodes that leave no copy idle, unless those would be more than `most`."""
    return min(copies * math.ceil(least / copies), max(most, least))


def defaults(kind: type[Settings], chosen: Table, preset: Table) -> Table:
    """Where they differ from the schema's, given the task that was chosen, and a simulator's."""
    env = chosen.get("env", kind().env)
    table = DEFAULTS.get(kind, {}) | _preset(kind, env)
    if not issubclass(kind, TeacherSettings) and hasattr(kind(), "ppo"):
        teachers = _preset(TeacherSettings, env)  # the task's discount suits fine-tuning too
        if "ppo.gamma" in teachers:  # which was tuned beside the default λ
            table.pop("ppo.gae_lambda", None)
        if "ppo.gamma" in teachers or "ppo.gamma" in chosen:
            table.pop("shrink.fall_gamma", None)
        table |= {key: teachers[key] for key in teachers.keys() & _OF_RETURNS}
    if kind is TeacherSettings and chosen.get("algo", "ppo") == "ppo" and not chosen.get("demos"):
        table |= PLAIN_PPO.get(_task(env), {})
    if chosen.get("policy.memory", "none") != "none":
        table |= RECURRENT.get(kind, {})
    if issubclass(kind, StudentSettings) and is_task_file(env) and not chosen.get("dataset.file"):
        table["robust.enabled"] = True
    if (table | chosen).get("robust.enabled") and is_task_file(env):
        table |= ROBUST_ROBOT.get(kind, {})
    # Wrappers and arguments may reorder the observation. A run's config.toml always names its
    # encoder, and names a view only if it had one.
    if chosen.get("env_wrappers") or chosen.get("env_kwargs") or "policy.encoder" in chosen:
        table.pop("observations.actor", None)
    table |= preset
    if chosen.get("teachers"):
        for key in PER_TEACHER.keys() & table.keys():
            table[key] *= min(len(chosen["teachers"]), PER_TEACHER[key])
    # The critic's own step size was tuned beside the preset's, on a critic with its own layers.
    if chosen.get("ppo.shared_trunk") or chosen.get("env_wrappers") or "optim.lr" in chosen:
        table.pop("ppo.critic_lr", None)
    return table


def _preset(kind: type[Settings], env: str) -> Table:
    """The preset for this id, or else for any version of its task; empty for other tasks."""
    by_task = presets(kind)
    if is_task_file(env):
        return by_task.get(TASK_FILE, {}) | by_task.get(env, {})
    return by_task.get(env, by_task.get(_task(env), {}))


def _task(env: str) -> str:
    return re.sub(r"-v\d+$", "", env)
