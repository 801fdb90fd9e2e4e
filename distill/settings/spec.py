"""What a training method declares, so that the rest of distill need not know it by name."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, get_type_hints

import msgspec

from distill.errors import InputError
from distill.settings.schema import Table, TeacherSettings

Conflicts = Iterator[tuple[object, str]]  # whether each applies, and the message that refuses it
# Keys or sections, separated by spaces; and the end of the sentence "KEY has no effect …".
Ineffective = Iterator[tuple[str, str]]


class MethodSpec:
    """A built-in method's spec imports torch only in `build` and `read`, to keep `curves` fast.

    A user's `Method` is its own spec.
    """

    name: ClassVar[str]  # for --algo, and of its section of the settings
    Settings: ClassVar[Any] = None  # that section: a dataclass or Struct with defaults
    defaults: ClassVar[Table] = {}  # where it wants other values of the shared settings
    curves: ClassVar[Mapping[str, str]] = {}  # titles of the metrics that `curves` draws for it
    is_ppo = False  # it is built on `Ppo`, so it takes balanced sampling and reward models
    reads_demos = False
    changeable_in_a_branch: tuple[
        str, ...
    ] = ()  # of its settings, those that `resume --from` may change

    # For a method that brings its own kind of environment or policy:
    environments: ClassVar[Mapping[str, str]] = {}  # entry points, by the id to register
    code_arguments: tuple[str, ...] = ()  # env_kwargs that may be file.py:function
    student_presets: ClassVar[Mapping[str, Table]] = {}  # by task
    policy_classes: ClassVar[Mapping[str, str]] = {}  # module:Class, by its architecture's key

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())

    @classmethod
    def section(cls, settings: Any) -> Any:
        """The run's values of this method's `Settings`."""
        if cls.Settings is None:
            return None
        # Field by field: converting the whole leaves a cache on the class that cannot be pickled.
        kinds, values = get_type_hints(cls.Settings), settings.sections[cls.name]
        gone = sorted(values.keys() - kinds.keys())
        if gone:
            raise InputError(f"the run has {cls.name}.{gone[0]}, which its Settings now lack.")
        return cls.Settings(**{key: msgspec.convert(values[key], kinds[key]) for key in values})

    @classmethod
    def conflicts(cls, settings: TeacherSettings) -> Conflicts:
        yield from ()

    @classmethod
    def ineffective(cls, settings: TeacherSettings) -> Ineffective:
        """Settings that this run would ignore, and that are therefore refused."""
        yield from ()

    @classmethod
    def default_env(cls, chosen: Table) -> str:
        return TeacherSettings().env

    @classmethod
    def info_keys(cls, settings: TeacherSettings) -> tuple[str, ...]:
        """The entries of each step's `info` that its rollouts must hold."""
        return ()

    @classmethod
    def read(cls, settings: TeacherSettings, source: Any) -> Any:
        """Read its files, on rank 0 alone. Every rank finds the result in `setup.data[name]`."""

    @classmethod
    def build(cls, setup: Any) -> Any:
        """The `Method`; or for a reward model's spec, the `RewardModel`."""
        raise NotImplementedError


def needs_plain_policy(settings: TeacherSettings, why: str, more: Table) -> Conflicts:
    """For a method that takes no memory, correlated actions or balancing, nor any of `more`."""
    unusable = more | {
        "--memory": settings.policy.memory != "none",
        "policy.history": settings.policy.history,
        "policy.covariance=full": settings.policy.covariance == "full",
        "balance.mode": settings.balance.mode != "none",
    }
    for name, applies in unusable.items():
        yield (
            applies,
            f"--algo {settings.algo} cannot be combined with {name}: {why}. Leave one out.",
        )
