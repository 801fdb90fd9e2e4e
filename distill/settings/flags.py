"""The setting that each flag, and each keyword argument of the Python API, stands for."""

from collections.abc import Mapping
from typing import Any

from distill.settings.schema import Table

_SETTINGS = {
    **{name: name for name in ("steps", "seed", "threads", "device", "workers")},
    **{name: name for name in ("algo", "demos", "assume")},
    "hidden": "policy.hidden",
    "memory": "policy.memory",
    "kl": "student.kl",
    "normalizer": "student.normalizer",
    "dataset": "dataset.file",
    "observe": "sensors.observe",
    "finetune": "finetune.steps",
    "robust": "robust.enabled",
    "integer": "integer.enabled",
    "target": "target.name",
    "flash": "shrink.flash",
    "instructions": "shrink.instructions",
    "keep": "shrink.keep",
    "seconds": "shrink.seconds",
}


def training_flags(arguments: Mapping[str, Any]) -> Table:
    """From a training function's `locals()`, those that are settings, by dotted key."""
    flags = {key: arguments[name] for name, key in _SETTINGS.items() if name in arguments}
    # A switch that is off is as one that is left out, so that a config still counts.
    flags = {key: value for key, value in flags.items() if value is not False}
    observe = flags.get("sensors.observe")
    if observe is not None and not isinstance(observe, str):
        indices = observe if hasattr(observe, "__iter__") else [observe]
        flags["sensors.observe"] = ",".join(map(str, indices)) or ","
    return flags
