"""An export's settings: those that its format refuses, and those that it takes from the run."""

from distill.errors import InputError
from distill.problem.playing import recorded_section, with_recorded_conditions
from distill.runs.folder import CONFIG, Run
from distill.runs.migrations import has_chosen_its_floor
from distill.seeds import AFTER_SEARCH_SEED
from distill.settings.resolve import flatten, read_toml
from distill.settings.schema import ExportSettings, ShrinkSettings, StudentSettings, Table
from distill.settings.sections import refuse_keys_of_off_sections


def with_the_runs(run: Run | None, chosen: Table, is_header: bool) -> Table:
    """The chosen settings, over those that make the export the one that its run scored."""
    inherited: Table = {}
    settings = run.settings if run and run.has(CONFIG) else None
    if run and settings:
        inherited["eval.max_steps"] = settings.eval.max_steps
    if run and isinstance(settings, StudentSettings):
        inherited["eval.check_teacher"] = settings.eval.check_teacher
        if has_chosen_its_floor(read_toml(run.path / CONFIG)):
            inherited["eval.floor"] = settings.eval.floor
    if isinstance(settings, ShrinkSettings):
        inherited["eval.seed"] = settings.eval.seed + AFTER_SEARCH_SEED
        if is_header and chosen.get("integer.enabled", True):
            inherited |= recorded_section(run, "integer")
        core = settings.target.name
        if is_header and core != "none" and chosen.get("target.name", core) == core:
            inherited |= {"target.name": core, "target.clock_mhz": settings.target.clock_mhz}
    return with_recorded_conditions(run, inherited | chosen)


def refuse_unused_settings(settings: ExportSettings, chosen: Table, is_header: bool) -> None:
    """`settings` include the run's, and `chosen` are the user's alone."""
    is_integer, has_target = settings.integer.enabled, settings.target.name != "none"
    if not is_header and (is_integer or has_target):
        raise InputError("--integer and --target are for a C header. Write one with --out FILE.h.")
    if "case" in chosen:
        raise InputError("an export is checked in all of its cases. Leave out the setting `case`.")
    refuse_keys_of_off_sections(chosen, flatten(settings))
