"""Trust-region projection layers (Otto et al. 2021), and PAPI (Akrour et al. 2019)."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from distill.settings import schema
from distill.settings.schema import CountOrZero, NonNegative, Positive, Table, TeacherSettings, doc
from distill.settings.spec import Conflicts, Ineffective, MethodSpec


class ProjectionSettings(schema.Section, frozen=True):
    projection: Annotated[
        Literal["kl", "wasserstein", "frobenius", "papi"], doc("The kind of trust region.")
    ] = "kl"
    mean_bound: Annotated[Positive, doc("The bound ε on the mean's change in each state.")] = 0.03
    covariance_bound: Annotated[Positive, doc("The bound ε on the covariance's change.")] = 1e-3
    mean_metric: Annotated[
        Literal["mahalanobis", "euclidean"], doc("Whether the old σ scales the mean's distance.")
    ] = "mahalanobis"
    papi_bound: Annotated[Positive, doc("PAPI's bound on the batch's mean KL(new ‖ old).")] = 0.015
    regression_weight: Annotated[
        NonNegative, doc("α: the weight of the policy's distance from its projection.")
    ] = 8.0
    regression_epochs: Annotated[
        CountOrZero, doc("Epochs after the update that only pull the policy onto its projection.")
    ] = 0
    entropy_schedule: Annotated[
        Literal["none", "linear", "exponential"],
        doc("How the lower bound on entropy moves from the first policy's to the target."),
    ] = "none"
    entropy_target: Annotated[
        float, Meta(ge=-1e6, le=1e6), doc("The final bound on entropy, in nats for a whole action.")
    ] = 0.0
    entropy_equal: Annotated[bool, doc("Hold entropy at its bound, not just above it.")] = False
    entropy_first: Annotated[bool, doc("Project entropy before the trust region.")] = False
    float64: Annotated[bool, doc("Project in double precision.")] = False


class Spec(MethodSpec):
    name, is_ppo, Settings = "trpl", True, ProjectionSettings
    defaults: ClassVar[Table] = {
        "optim.minibatch": 256,
        "optim.lr": 1e-3,
        "ppo.normalize_advantages": True,
    }
    changeable_in_a_branch = ("mean_bound", "covariance_bound")

    @classmethod
    def conflicts(cls, settings: TeacherSettings) -> Conflicts:
        yield (
            cls.section(settings).projection == "papi" and settings.policy.sigma == "state",
            "PAPI projects one covariance for all states. Use policy.sigma=shared, or another "
            "projection.",
        )

    @classmethod
    def ineffective(cls, settings: TeacherSettings) -> Ineffective:
        if cls.section(settings).entropy_schedule == "none":
            keys = "trpl.entropy_target trpl.entropy_equal trpl.entropy_first"
            yield keys, "without a trpl.entropy_schedule"
        if cls.section(settings).projection == "papi":
            keys = "trpl.mean_bound trpl.covariance_bound trpl.mean_metric trpl.regression_weight"
            yield f"{keys} trpl.regression_epochs", "on PAPI, which projects by trpl.papi_bound"
        else:
            yield "ppo.clip ppo.clip_schedule", "on --algo trpl, which clips no ratio"
            yield "trpl.papi_bound", "without trpl.projection=papi"

    @classmethod
    def build(cls, setup: Any) -> Any:
        from distill.methods.trpl import layers, papi

        settings = cls.section(setup.settings)
        return (papi if settings.projection == "papi" else layers).build(setup, settings)
