"""Settings that a new run would silently ignore."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from distill.errors import InputError
from distill.settings.resolve import choices
from distill.settings.schema import Settings, StudentSettings, TeacherSettings

log = logging.getLogger(__name__)


def refuse_idle(settings: Settings, typed: Mapping[str, Any] | None) -> None:
    """Those that were `typed`. A config file, which may hold older defaults, gets a warning."""
    keys = choices(type(settings), None, typed)
    for name, fields, why in _idle(settings):
        part = getattr(settings, name)
        for field in fields.split() or part.__struct_fields__:
            if getattr(part, field) != getattr(type(part)(), field):
                if (key := f"{name}.{field}") in keys:
                    raise InputError(f"{key} has no effect {why}.")
                log.warning("%s has no effect %s.", key, why)


def _idle(settings: Settings) -> Iterator[tuple[str, str, str]]:
    """A part; which of its settings, or else all; and why."""
    if isinstance(settings, TeacherSettings):
        algo, trpl = settings.algo, settings.trpl
        for name in ("trpl", "ppoc", "gcpn"):
            if name != algo:
                yield name, "", f"on --algo {algo}. Add --algo {name}"
        if not settings.demos or algo == "gcpn":
            yield "motion", "", "without reference motion. Add --demos FILE"
        if trpl.entropy_schedule == "none":
            yield (
                "trpl",
                "entropy_target entropy_equal entropy_first",
                "without a trpl.entropy_schedule",
            )
        if trpl.projection == "papi":
            fields = "mean_bound covariance_bound mean_metric regression_weight regression_epochs"
            yield "trpl", fields, "on PAPI, which projects weights by trpl.papi_bound"
        elif algo in ("a2c", "trpl"):
            yield "ppo", "clip clip_schedule", f"on --algo {algo}, which clips no ratio"
            yield "trpl", "papi_bound", "without trpl.projection=papi"
    if isinstance(settings, StudentSettings):
        if not settings.finetune.steps:
            yield (
                "finetune",
                "critic_share kl_weight kl_share lr epochs checks",
                "without --finetune STEPS",
            )
        if not settings.dataset.file:
            yield "dataset", "", "without --dataset FILE"
