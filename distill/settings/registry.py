"""Finding a method by name. Only this file names the side methods."""

from functools import cache
from pkgutil import resolve_name

from distill import user_code
from distill.errors import InputError, did_you_mean
from distill.settings.schema import ShrinkSettings, Table, TeacherSettings
from distill.settings.spec import MethodSpec

Spec = type[MethodSpec]

_ALGORITHMS = [
    "distill.methods.ppo:Spec",
    "distill.methods.a2c:Spec",
    "distill.methods.trpl:Spec",
    "distill.methods.options:Spec",
    "distill.methods.gcpn:Spec",
]
# These rewrite the rewards of any algorithm that is built on PPO, when it is given --demos.
_REWARD_MODELS = [
    "distill.methods.motion:Spec",
]


@cache
def algorithms() -> dict[str, Spec]:
    return {spec.name: spec for spec in map(resolve_name, _ALGORITHMS)}


@cache
def built_in() -> list[Spec]:
    return [*algorithms().values(), *map(resolve_name, _REWARD_MODELS)]


def specs_for(chosen: Table, may_import: bool = True) -> list[Spec]:
    """The algorithm that a teacher's settings name, and then any reward model."""
    spec = _algorithm(chosen.get("algo", TeacherSettings().algo), may_import)
    takes_reward_model = chosen.get("demos") and spec.is_ppo and not spec.reads_demos
    return [spec, *map(resolve_name, _REWARD_MODELS if takes_reward_model else ())]


def _algorithm(algo: str, may_import: bool) -> Spec:
    if not user_code.is_code_reference(algo):
        if algo not in algorithms():
            raise InputError(
                f"algo cannot be {algo!r}.{did_you_mean(algo, algorithms())} Choose one of "
                f"{', '.join(algorithms())}, or name a method of your own as file.py:Class."
            )
        return algorithms()[algo]
    name = algo.rpartition(":")[2]
    if not may_import:  # a stand-in that takes any settings, so that reading a run runs no code
        return type(name, (MethodSpec,), {"Settings": dict, "reads_demos": True})
    spec = user_code.load_callable(algo)
    if not (isinstance(spec, type) and issubclass(spec, MethodSpec)):
        raise InputError(f"{algo} is no method. It must be a subclass of distill.Method.")
    taken = {*TeacherSettings.__struct_fields__, *ShrinkSettings.__struct_fields__}
    if spec.Settings and spec.name in taken | {each.name for each in built_in()}:
        raise InputError(f"distill has its own [{spec.name}] settings. Rename the class {name}.")
    if spec.Settings and spec.name != name.lower():
        raise InputError(f"the settings of {name} are named after the class. Remove its `name`.")
    return spec
