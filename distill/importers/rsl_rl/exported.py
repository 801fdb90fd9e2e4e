"""What an rsl_rl run's settings add to the TorchScript and ONNX files that were exported from it.

rsl_rl's wrapper of the environment clips the actions, so an exported network lacks that clip.
"""

import math
from dataclasses import dataclass, field
from pathlib import Path

from distill.files import reading
from distill.importers.rsl_rl.config import ActorConfig, clip_bound, exported_config
from distill.importers.rsl_rl.settings_file import find_settings, read_settings
from distill.policies.assumptions import Assumptions
from distill.policies.fitting import OBSERVES


@dataclass(frozen=True)
class RunSettings:
    clip_actions: float = math.inf
    files: list[str] = field(default_factory=list)  # that they were read from


def read_run_settings(exported: Path, assumptions: Assumptions) -> RunSettings:
    """Isaac Lab exports into the run's folder `exported`, and mjlab into the run's folder."""
    file, folder = find_settings(exported), exported.absolute().parent
    if file is None and folder.name == "exported":
        file = find_settings(folder)
    if file is None:
        return RunSettings(clip_bound(ActorConfig(), assumptions))
    with reading(file, "a file of rsl_rl's settings"):
        config = exported_config(file, read_settings(file))
    if config.groups and not assumptions.known.get(OBSERVES):
        assumptions.default(OBSERVES, ",".join(config.groups))
    return RunSettings(clip_bound(config, assumptions), [str(file)])
