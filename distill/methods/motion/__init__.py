"""Motion priors: a bonus for moving as reference frames do (Merel et al. 2017)."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from distill.settings import schema
from distill.settings.schema import Count, CountOrZero, NonNegative, Table, TeacherSettings, doc
from distill.settings.spec import Conflicts, MethodSpec


class MotionSettings(schema.Section, frozen=True):
    bonus: Annotated[
        Literal["adversarial", "distance"],
        doc("Whether the bonus comes from a discriminator, or from the nearest frame of `demos`."),
    ] = "adversarial"
    features: Annotated[
        str, doc('The motion features: columns as for `--observe`, or `info` for `info["motion"]`.')
    ] = ""
    task_weight: Annotated[NonNegative, doc("Weight of the environment's own reward.")] = 1.0
    scale: Annotated[NonNegative, doc("Weight of the motion bonus.")] = 1.0
    hidden: Annotated[schema.Widths, doc("Widths of the discriminator's layers.")] = (256, 256)
    lr: Annotated[schema.Positive, doc("The discriminator's learning rate.")] = 3e-4
    minibatch: Annotated[Count, doc("Real frames, and generated ones, per gradient step.")] = 128
    first_epochs: Annotated[
        CountOrZero, doc("The discriminator's epochs on the first rollout.")
    ] = 10
    updates: Annotated[CountOrZero, doc("The discriminator's steps in each later iteration.")] = 2
    threshold: Annotated[
        NonNegative, doc("The discriminator trains only while the mean bonus is at least this.")
    ] = 0.0
    replay: Annotated[Count, doc("Generated frames kept for the discriminator.")] = 1_000_000
    replay_share: Annotated[
        float, Meta(gt=0, le=1), doc("The share of each rollout that is added to `replay`.")
    ] = 0.01
    blend: Annotated[bool, doc("Train the discriminator on mixtures of frames (mixup).")] = False


class Spec(MethodSpec):
    name, reads_demos, Settings = "motion", True, MotionSettings
    curves: ClassVar[Table] = {
        "bonus": "bonus per step",
        "discriminator_accuracy": "discriminator's accuracy",
    }
    changeable_in_a_branch = ("task_weight", "scale")

    @classmethod
    def conflicts(cls, settings: TeacherSettings) -> Conflicts:
        yield (
            not (cls.section(settings).task_weight or cls.section(settings).scale),
            "motion.task_weight and motion.scale are both 0, which leaves no reward.",
        )
        yield (
            settings.balance.mode != "none",
            "a motion prior rewards every step, which leaves nothing to balance. Leave out "
            "balance.mode.",
        )

    @classmethod
    def info_keys(cls, settings: TeacherSettings) -> tuple[str, ...]:
        return ("motion",) if cls.section(settings).features == "info" else ()

    @classmethod
    def read(cls, settings: TeacherSettings, source: Any) -> Any:
        from distill.methods.motion.reference import read_motion

        return read_motion(Path(settings.demos))

    @classmethod
    def build(cls, setup: Any) -> Any:
        from distill.methods.motion.rewards import build

        return build(setup, cls.section(setup.settings), *setup.data[cls.name])
