"""The sections of settings that are off until a flag switches them on."""

from collections.abc import Iterable
from dataclasses import dataclass

from distill.errors import InputError
from distill.settings.schema import Table


@dataclass(frozen=True)
class Switch:
    key: str
    off: object  # the key's value while the section is off
    flag: str

    def is_off(self, flat: Table) -> bool:
        return bool(flat.get(self.key, self.off) == self.off)


SWITCHES = {
    "finetune": Switch("finetune.steps", 0, "--finetune STEPS"),
    "robust": Switch("robust.enabled", False, "--robust"),
    "dataset": Switch("dataset.file", "", "--dataset FILE"),
    "integer": Switch("integer.enabled", False, "--integer"),
    "target": Switch("target.name", "none", "--target CORE"),
}


def off_sections(flat: Table) -> list[str]:
    """Those that the settings `flat`, by dotted key, switch off or do not have."""
    return [section for section, switch in SWITCHES.items() if switch.is_off(flat)]


def refuse_keys_of_off_sections(chosen: Iterable[str], flat: Table) -> None:
    for key in chosen:
        switch = SWITCHES.get(key.partition(".")[0])
        if switch and key != switch.key and switch.is_off(flat):
            raise InputError(f"{key} has no effect without {switch.flag}.")
