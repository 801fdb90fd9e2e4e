"""Graph generation: the graph-convolutional policy network (You et al. 2018)."""

from typing import Annotated, Any, ClassVar, Literal

from distill.settings import schema
from distill.settings.schema import Count, CountOrZero, NonNegative, Table, TeacherSettings, doc
from distill.settings.spec import Conflicts, MethodSpec, needs_plain_policy

MOLECULES, GRAPHS = "Molecules-v0", "Graphs-v0"
_SHARED_DEFAULTS: Table = {
    "rollout.envs": 64,
    "rollout.steps": 16,
    "rollout.backend": "serial",
    "eval.episodes": 200,
}
_STUDENT_DEFAULTS = _SHARED_DEFAULTS | {
    "steps": 40_000,
    "policy.hidden": [32, 32, 32],
    "student.act": "sample",
    "student.buffer": 20_000,
    "optim.epochs": 5,
    "optim.minibatch": 64,
}


class GraphSettings(schema.Section, frozen=True):
    ppo_weight: Annotated[NonNegative, doc("Weight of PPO's loss.")] = 0.2
    expert_weight: Annotated[NonNegative, doc("Weight of the likelihood of `demos`.")] = 0.05
    ppo_start: Annotated[CountOrZero, doc("The iteration at which PPO begins.")] = 10
    ppo_end: Annotated[CountOrZero, doc("The iteration at which PPO ends; 0 is never.")] = 0
    expert_start: Annotated[CountOrZero, doc("The iteration at which the expert loss begins.")] = 0
    expert_end: Annotated[
        CountOrZero, doc("The iteration at which the expert loss ends; 0 is never.")
    ] = 0
    expert_minibatch: Annotated[Count, doc("Expert steps in each gradient step.")] = 32
    bonus: Annotated[
        Literal["standard", "non_saturating", "wasserstein"],
        doc("The discriminators' loss and bonus."),
    ] = "standard"
    step_weight: Annotated[NonNegative, doc("Weight of the per-step discriminator bonus.")] = 0.5
    final_weight: Annotated[NonNegative, doc("Weight of the finished graph's bonus.")] = 0.5
    hidden: Annotated[schema.Widths, doc("Widths of the discriminators' convolutions.")] = (
        32,
        32,
        32,
    )
    lr: Annotated[schema.Positive, doc("The discriminators' learning rate.")] = 1e-3
    updates: Annotated[Count, doc("The discriminators' gradient steps in an iteration.")] = 2
    levels: Annotated[Count, doc("Curriculum levels; each adds larger graphs of `demos`.")] = 6
    level_iterations: Annotated[Count, doc("Iterations on each level of the curriculum.")] = 3


class Spec(MethodSpec):
    name, is_ppo, reads_demos, Settings = "gcpn", True, True, GraphSettings
    defaults: ClassVar[Table] = _SHARED_DEFAULTS | {
        "steps": 250_000,
        "policy.hidden": [64, 64, 64],
        "optim.lr": 2e-3,
        "optim.epochs": 2,
        "optim.minibatch": 128,
        "ppo.gamma": 1.0,
        "ppo.scale_rewards": False,
        "ppo.normalize_advantages": True,
        "ppo.recompute_advantages": False,
        "ppo.value_weight": 0.25,
        "ppo.entropy_weight": 0.01,
        "ppo.critic_lr": 0.0,
    }
    curves: ClassVar[Table] = {
        "return_property": "return from the property",
        "valid_steps": "share of steps that are valid",
        "loss_expert": "expert's negative log-likelihood",
    }
    environments: ClassVar[Table] = {
        MOLECULES: f"{__name__}.envs.molecules:Molecules",
        GRAPHS: f"{__name__}.envs.plain:PlainGraphs",
    }
    code_arguments = ("property",)
    student_presets: ClassVar[Table] = dict.fromkeys(("Molecules", "Graphs"), _STUDENT_DEFAULTS)
    policy_classes: ClassVar[Table] = {"graph": f"{__name__}.policy:GraphPolicy"}

    @classmethod
    def conflicts(cls, settings: TeacherSettings) -> Conflicts:
        yield (
            not (settings.policy.hidden and cls.section(settings).hidden),
            "a graph network needs a convolution. Give --hidden and gcpn.hidden a width.",
        )
        yield (
            settings.ppo.critic_lr or settings.ppo.critic_epochs,
            "a graph policy shares its layers with its critic. Leave out ppo.critic_lr and "
            "ppo.critic_epochs.",
        )
        why = "its graph is all that there is to remember, and every step has a reward"
        yield from needs_plain_policy(settings, why, {})

    @classmethod
    def default_env(cls, chosen: Table) -> str:
        return GRAPHS if chosen.get("demos", "").lower().endswith((".g6", ".graph6")) else MOLECULES

    @classmethod
    def read(cls, settings: TeacherSettings, source: Any) -> Any:
        from distill.methods.gcpn.reference import read_references

        return read_references(settings.demos, cls.section(settings), source)

    @classmethod
    def build(cls, setup: Any) -> Any:
        from distill.methods.gcpn.method import Gcpn

        return Gcpn(setup, cls.section(setup.settings), *setup.data[cls.name])
