"""Option-critic on PPO (Klissarov et al. 2017), with a deliberation cost (Harb et al. 2018)."""

from typing import Annotated, Any, ClassVar

from msgspec import Meta

from distill.settings.schema import NonNegative, Positive, Section, Table, TeacherSettings, doc
from distill.settings.spec import Conflicts, MethodSpec, needs_plain_policy


class OptionSettings(Section, frozen=True):
    options: Annotated[int, Meta(ge=1, le=64), doc("The number of options.")] = 2
    cost: Annotated[
        NonNegative,
        doc("The deliberation cost η of ending an option, where rewards have a mean size of 0.1."),
    ] = 0.1
    termination_lr: Annotated[Positive, doc("The termination network's learning rate.")] = 1e-3
    entropy_weight: Annotated[NonNegative, doc("Entropy bonus of the policy over options.")] = 0.1


class Spec(MethodSpec):
    name, is_ppo, Settings = "ppoc", True, OptionSettings
    defaults: ClassVar[Table] = {"optim.lr": 8e-4}
    changeable_in_a_branch = ("cost",)
    policy_classes: ClassVar[Table] = {"options": f"{__name__}.policy:OptionPolicy"}

    @classmethod
    def conflicts(cls, settings: TeacherSettings) -> Conflicts:
        why = "its options are diagonal heads on one plain network, and learn from every step"
        refused = {"ppo.shared_trunk": settings.ppo.shared_trunk}
        yield from needs_plain_policy(settings, why, refused)

    @classmethod
    def build(cls, setup: Any) -> Any:
        from distill.methods.options.method import build

        return build(setup, cls.section(setup.settings))
