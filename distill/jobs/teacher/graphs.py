"""A teacher that builds graphs."""

from importlib import import_module
from itertools import chain
from pathlib import Path

import numpy as np

from distill.arrays import Array, Tree
from distill.datasets.graphs import read_graphs
from distill.envs.base import Envs
from distill.envs.graphs.building import Graph
from distill.envs.make import graph_env
from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.files import MIB, csv_text, read_text, write_text, writing
from distill.jobs.teacher.job import TeacherJob
from distill.methods.fingerprint import Fingerprint
from distill.methods.gcpn.method import Gcpn
from distill.policies.actions import actions_for
from distill.policies.graph_policy import GraphPolicy
from distill.runs.folder import Run
from distill.settings.schema import TeacherSettings
from distill.training.engine import Engine
from distill.training.loop import Callback, Iteration, Loop


class GraphJob(TeacherJob):
    source: EnvSource

    def __init__(self, settings: TeacherSettings, source: EnvSource) -> None:
        super().__init__(settings, source)
        env, own, demos = graph_env(source), settings.gcpn, settings.demos
        self.references, self.unusable = list[Graph](), dict[str, int]()
        if not demos and env.noun == "molecules":
            demos = import_module("distill.envs.graphs.molecules").NCI
        if demos and (own.expert_weight or own.step_weight or own.final_weight):
            self.references, self.unusable = read_graphs(Path(demos), env)
        if not (self.references and own.expert_weight) and (
            not own.ppo_weight or (not self.references and env.goal.name == "none")
        ):
            raise InputError(
                "there is nothing to learn from. Give graphs with --demos FILE.g6, or a goal with "
                "--set env_kwargs.property=…, and leave their weights in gcpn.* above 0."
            )

    def build_ppo(
        self, envs: Envs, engine: Engine, rng: np.random.Generator, settings: TeacherSettings
    ) -> Gcpn:
        actions, widths = actions_for(envs.action_space), self.settings.policy.hidden
        policy = GraphPolicy.new(envs.observation_space, actions, self.source, widths, rng)
        method = Gcpn(policy, graph_env(self.source), self.references, engine, rng, settings)
        method.parts["data"] = Fingerprint(*chain.from_iterable(self.references))
        return method

    def listeners(self, loop: Loop, run: Run) -> list[Callback]:
        """Each iteration's graphs go to a CSV; those after the checkpoint are dropped from it."""
        env, method = graph_env(self.source), loop.method
        assert isinstance(method, Gcpn)
        path = run.path / f"{env.noun}.csv"
        lines = read_text(path, 8192 * MIB).split("\n")[1:-1] if path.exists() else []
        kept = (
            line + "\n"
            for line in lines
            if (steps := line.partition(",")[0]).isdecimal() and int(steps) <= loop.used.steps
        )
        write_text(path, csv_text([("steps", env.notation, env.goal.name)]) + "".join(kept))

        def write(iteration: Iteration) -> None:
            natives = (env.native(env.graph_of(flat)) for flat in method.finished)
            rows = csv_text(
                (iteration.steps, env.text(each), f"{env.measure(each):.6g}") for each in natives
            )
            with writing(path), path.open("a", encoding="utf-8", newline="\n") as file:
                file.write(rows)

        return [write, *super().listeners(loop, run)]

    def results(self, returns: Array | None) -> Tree:
        return super().results(returns) | {
            "references": len(self.references),
            "unusable": self.unusable,
        }
