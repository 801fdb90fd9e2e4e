"""The networks that a search may try, and what each would cost."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from distill.arrays import Array
from distill.envs.spaces import flat_size
from distill.policies.architecture import Architecture
from distill.policies.network_policy import NetworkPolicy
from distill.policies.sensors import Sensors
from distill.policies.view import view_of
from distill.problem.problem import Problem
from distill.search.exported import CostModel, Shape
from distill.search.views import View, Views
from distill.settings.schema import PolicySettings, ShrinkSettings

# Each layer's width, relative to the first's.
_PROFILES = ((1.0,), (1.0, 1.0), (1.0, 0.6), (1.0, 0.8, 0.8))
_WIDEST = 1024
_LARGEST = 150_000  # parameters, where the teacher sets no smaller bound
_FEW_UNITS = 8  # with fewer, a network needs more units than actions to be worth more than none


class Design(NamedTuple):
    hidden: Shape
    view: View


class Designs:
    """A design's *size* is its parameters, or what it is expected to cost on a target."""

    def __init__(self, settings: ShrinkSettings, problem: Problem, costs: CostModel) -> None:
        self.settings, self.problem, self.costs = settings, problem, costs
        self.space, self.sensors = problem.student_inputs(settings.sensors)
        self.observe = view_of(self.sensors, self.space)
        whole = Architecture.of(settings.policy, self.space, self.observe)
        # Only an MLP can lose units or inputs, and still do nearly what it did.
        self.can_prune = not (whole.image or whole.memory)
        self.chooses_inputs = settings.shrink.choose_inputs and self.can_prune
        elements = self.observe or tuple(range(flat_size(self.space)))
        self.views = Views.of(problem, View(elements, settings.policy.history))
        self.most_parameters = min(problem.teacher_parameters or _LARGEST, _LARGEST)

    def first(self) -> Design:
        """That of `--hidden`; or a smaller one, if that exceeds the teacher or a budget."""
        asked = Design(self.settings.policy.hidden, self.views.widest)
        if self._is_allowed(asked):
            return asked
        allowed = self.between(asked.view, 0, self.size(asked))
        return max(allowed, key=self.size, default=Design((), asked.view))

    def of(self, policy: NetworkPolicy) -> Design:
        architecture, widest = policy.architecture, self.views.widest
        if not self.can_prune:
            return Design(architecture.hidden, widest)
        view = View(architecture.observe or widest.elements, architecture.history)
        return Design(architecture.hidden, view)

    def parameters(self, design: Design) -> int:
        return self._architecture(design).parameters(self.space, self.problem.actions)

    def width(self, view: View) -> int:
        """The number of its network's inputs."""
        return self._architecture(Design((), view)).width(self.space, self.problem.actions)

    def size(self, design: Design) -> int:
        return self.costs.size(design.hidden, self.parameters(design))

    def narrower_views(self, view: View) -> list[View]:
        return list(self.views.narrower(view)) if self.chooses_inputs else []

    def columns(self, narrow: View, wide: View) -> Array | None:
        """Where a network's inputs lie among those of a wider view; None unless all do."""
        return np.arange(self.width(wide)) if narrow == wide else self.views.columns(narrow, wide)

    def sizes(self, view: View, most: float) -> list[int]:
        """All that designs with this view have, up to `most`."""
        families = [*self._families(view, most, _PROFILES), [Design((), view)]]
        sizes = {self.size(design) for family in families for design in family}
        return sorted(size for size in sizes if size <= most)

    def between(self, view: View, least: float, most: float, like: Shape = ()) -> list[Design]:
        """The widest design of each kind whose size is above `least`, and at most `most`.

        One that is `like` a trained network has its proportions, and is no wider. It comes first.
        """
        found = [family[-1] for family in self._families(view, most, _PROFILES) if family]
        pruned = self.scaled_down(Design(like, view), most)
        designs = [*([pruned] if pruned else []), *found, Design((), view)]
        return [each for each in dict.fromkeys(designs) if least < self.size(each) <= most]

    def scaled_down(self, design: Design, most: float) -> Design | None:
        """With as many of its units as a size of `most` has room for."""
        hidden = design.hidden
        if not hidden:
            return design if self.size(design) <= most else None
        (family,) = self._families(design.view, most, [tuple(n / hidden[0] for n in hidden)])
        return next((each for each in reversed(family) if each.hidden[0] <= hidden[0]), None)

    def untrained(
        self, design: Design, rng: np.random.Generator, sigma: str | None = None
    ) -> NetworkPolicy:
        """`sigma` replaces `policy.sigma`."""
        problem, settings = self.problem, self._policy_settings(design, sigma)
        if design.view.elements == self.views.widest.elements:
            return problem.new_student(settings, self.settings.sensors, rng)
        size = flat_size(problem.observation_space)  # `new_student` adds any case itself
        observe = ",".join(str(i) for i in design.view.elements if i < size)
        sensors = replace(self.settings.sensors, observe=observe, without="", noise=())
        policy = problem.new_student(settings, sensors, rng)
        policy.sensors = Sensors.of(self.sensors, self.space, self.observe)
        policy.architecture = replace(policy.architecture, offered=self.views.widest.elements)
        return policy

    def _policy_settings(self, design: Design, sigma: str | None = None) -> PolicySettings:
        settings = self.settings.policy
        changes = {"hidden": design.hidden, "history": design.view.history}
        return replace(settings, **changes, sigma=sigma or settings.sigma)

    def _architecture(self, design: Design) -> Architecture:
        is_widest = design.view.elements == self.views.widest.elements
        observe = self.observe if is_widest else design.view.elements
        return Architecture.of(self._policy_settings(design), self.space, observe)

    def _is_allowed(self, design: Design) -> bool:
        count = self.parameters(design)
        return count < self.most_parameters and self.costs.fits(design.hidden, count)

    def _families(
        self, view: View, most: float, profiles: Sequence[Sequence[float]]
    ) -> Iterator[list[Design]]:
        """For each profile, its designs from the narrowest up."""
        linear = self.parameters(Design((), view))
        outputs = linear // (self.width(view) + 1)

        def does_more_than_linear(design: Design) -> bool:
            has_room = design.hidden[0] > outputs and self.parameters(design) > linear
            return has_room or design.hidden[0] >= _FEW_UNITS

        def fits(design: Design) -> bool:
            return self.size(design) <= most and self._is_allowed(design)

        for profile in profiles:
            widening = (
                Design(tuple(max(1, round(n * share)) for share in profile), view)
                for n in range(1, _WIDEST + 1)
            )
            yield list(filter(does_more_than_linear, takewhile(fits, widening)))
