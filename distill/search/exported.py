"""A candidate in the form that will ship: its C header, and what that costs on the target."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import asdict, replace
from scipy.optimize import nnls

from distill.arrays import Array, Floats, Tree
from distill.errors import InputError
from distill.evaluation.case import Case
from distill.evaluation.evaluator import evaluators
from distill.export.building.built import Built
from distill.export.building.header import build_header, check_on_target, header_of
from distill.export.building.quantising import integer_calibration
from distill.export.building.samples import Samples
from distill.export.controller.lowering import lower_controller
from distill.export.controller.robot import robot_in
from distill.export.integer.lowering import lower, refuse_unsupported
from distill.export.integer.scales import check_given_scales, refuse_wrong_lengths
from distill.export.program import compile_policy
from distill.export.runners import require_compiler
from distill.export.target import TargetRunner, why_unavailable
from distill.policies.network_policy import NetworkPolicy
from distill.problem.problem import Problem
from distill.reports.search import COST_WORDS
from distill.seeds import SELECTION_SEED
from distill.settings.schema import ShrinkSettings
from distill.training.engine import Engine

Shape = tuple[int, ...]  # the widths of the hidden layers

C_NAME = "policy"
_MEASURED_SHAPES = ((), (8,), (32,), (12, 12), (40, 24), (16, 12, 12))
_EXAMPLES = 4


@dataclass(frozen=True)
class CostModel:
    """What a network is expected to cost, before it is built."""

    objective: str = "parameters"  # the cost that the search lowers
    budgets: Mapping[str, int] = field(default_factory=dict)
    # For each cost on a target, its coefficients on `_features`.
    coefficients: Mapping[str, Array] = field(default_factory=dict)

    def size(self, hidden: Shape, parameters: int) -> int:
        if not self.coefficients:
            return parameters
        return round(float(self.coefficients[self.objective] @ _features(hidden, parameters)))

    def fits(self, hidden: Shape, parameters: int) -> bool:
        x = _features(hidden, parameters)
        return all(self.coefficients[key] @ x <= limit for key, limit in self.budgets.items())


@dataclass(frozen=True)
class ExportedForm:
    settings: ShrinkSettings
    problem: Problem

    @property
    def has_target(self) -> bool:
        return self.settings.target.name != "none"

    @property
    def is_confirmed(self) -> bool:
        """Whether a confirmation plays the header in place of the policy."""
        return self.has_target or self.settings.integer.enabled

    @property
    def budgets(self) -> dict[str, int]:
        search = self.settings.shrink
        limits = {"flash_bytes": search.flash, "instructions": search.instructions}
        return {key: limit for key, limit in limits.items() if limit}

    @property
    def objective(self) -> str:
        """The cost that the search lowers."""
        if not self.has_target:
            return "parameters"
        return "flash_bytes" if list(self.budgets) == ["flash_bytes"] else "instructions"

    def fits(self, cost: Tree) -> bool:
        return all(cost[key] <= limit for key, limit in self.budgets.items())

    def refuse_the_impossible(self) -> None:
        """Before the search: what no candidate could be built with, or could fit in."""
        if not self.is_confirmed:
            return
        require_compiler()
        (linear, inputs), core = self.untrained(()), self.settings.target.name
        if self.settings.integer.enabled:
            refuse_unsupported(linear)
            refuse_wrong_lengths(linear, self.settings.integer)
        why = why_unavailable(core) if self.has_target else None
        if why:
            raise InputError(f"--target searches by measured cost, and {why}")
        cost = self.cost(linear, inputs) if self.budgets else {}
        for key in (key for key, limit in self.budgets.items() if cost[key] > limit):
            remedy = "Raise it" if self.settings.integer.enabled else "Raise it, or add --integer"
            raise InputError(
                f"even a linear policy takes {cost[key]:,} {COST_WORDS[key]} on {core}, and the "
                f"budget is {self.budgets[key]:,}. {remedy}."
            )

    def check_scales(self, case: Case, observations: Floats) -> None:
        """Before the search: the user's scales, on observations from this teacher's episodes."""
        student, state = self.untrained(())[0].in_case(case.name), case.teacher.initial_state
        actions = case.teacher.act(observations, state(len(observations))).actions
        check_given_scales(student, student.view(observations), actions, self.settings.integer)

    def built(self, policy: NetworkPolicy, engine: Engine) -> tuple[Built, Tree | None]:
        """Its header, and that one's cost on any target. It is not trained with rounding.

        A candidate that rounding harms fails its confirmation, and the search goes on.
        """
        settings, program = self.settings, compile_policy(policy)
        if settings.integer.enabled:
            inputs = integer_calibration(policy, self.problem, engine, settings)
            program = lower(program, inputs, settings.integer)
        sources = self.problem.disturbed_sources
        with evaluators(sources, engine, settings, 8, SELECTION_SEED) as by_case:
            samples = Samples.visited(by_case, policy)
        robot, _ = robot_in(self.problem.sources.values())
        controller = lower_controller(robot, policy, program.interface.elements) if robot else None
        built = build_header(program, samples, C_NAME, controller)
        if not self.has_target:
            return built, None
        return built, asdict(check_on_target(built, samples, settings.target))

    def cost(self, policy: NetworkPolicy, inputs: Floats) -> Tree:
        """Measured with no simulation, from some inputs of its network."""
        program, samples = compile_policy(policy), Samples.synthetic(policy).first(64)
        integer = self.settings.integer
        if integer.enabled:
            try:
                program = lower(program, inputs, integer)
            except InputError:  # a poor candidate may leave the range of the user's scales
                chosen = replace(integer, observation_scale=(), action_scale=())
                program = lower(program, inputs, chosen)
        header = header_of(program, samples, C_NAME)
        runner = TargetRunner(self.settings.target.name, header, program, C_NAME)
        runner.act(*Built(program, b"", None).arguments(samples.first(_EXAMPLES)))
        return asdict(runner.cost())

    def untrained(self, hidden: Shape) -> tuple[NetworkPolicy, Floats]:
        """A policy of this shape with unequal statistics, as a trained one has, and some inputs."""
        settings, rng = self.settings, np.random.default_rng(0)
        policy = self.problem.new_student(
            replace(settings.policy, hidden=hidden), settings.sensors, rng
        )
        network = policy.network
        if settings.policy.normalize:
            network.normaliser.set(
                rng.normal(0, 0.1, network.inputs), 2 ** rng.uniform(-2, 2, network.inputs)
            )
        weights = network.flat_weights().numpy()
        weights += rng.normal(0, 0.05, len(weights))
        return policy, rng.standard_normal((64, network.inputs + network.state_size), np.float32)

    def cost_model(self) -> CostModel:
        """On a target, it is fitted to a few measured shapes."""
        if not self.has_target:
            return CostModel()
        examples = list(map(self.untrained, _MEASURED_SHAPES))
        costs = [self.cost(*example) for example in examples]
        table = np.array([_features(p.architecture.hidden, p.parameters) for p, _ in examples])
        measured = {
            key: np.array([each[key] for each in costs], float)
            for key in ("flash_bytes", "instructions")
        }
        fitted = {key: nnls(table / y[:, None], np.ones(len(y)))[0] for key, y in measured.items()}
        return CostModel(self.objective, self.budgets, fitted)


def _features(hidden: Shape, parameters: int) -> Array:
    """What a header's costs grow with: weights, activations and layers."""
    return np.array([1, parameters, sum(hidden), len(hidden), bool(hidden)], float)
