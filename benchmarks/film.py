"""python -m benchmarks.film RUN FILE.webp: the README's film of a robot's run, on its stairs."""

import sys
from dataclasses import replace
from pathlib import Path

import distill
from distill.diagnosis.replay import film
from distill.envs.source import EnvSource
from distill.evaluation.conditions import Condition
from distill.evaluation.play import policy_player
from distill.reports.episode import animation
from distill.training.engine import open_engine

run, out = distill.Run(Path(sys.argv[1])), Path(sys.argv[2])
stairs = Condition.of(run.settings.robust, "stairs_up", run.settings.robust.stairs_up)
source = replace(EnvSource(run.settings.env), disturbances=stairs.disturbances)
policies = {
    who: distill.load_policy(run.path / name)
    for who, name in (("teacher", "teacher.safetensors"), ("student", "policy.safetensors"))
}
with open_engine() as engine:
    players = {who: policy_player(each, engine.forward(each)) for who, each in policies.items()}
    made = film(source, players, seed=0, last_step=250, seconds=5)
out.write_bytes(animation(made.frames, made.steps, made.fps))
