"""Proposing a candidate: of the designs of one size, that which best fits the pool's states.

Nothing here simulates. A design starts from its parent's best units, where it has the same depth.
"""

from dataclasses import dataclass

import numpy as np

from distill.methods.imitation.labels import bounded, mean_limits
from distill.methods.imitation.offline_fit import fit, mismatch
from distill.policies.network_policy import NetworkPolicy
from distill.policies.pruning import prune_into
from distill.search.designs import Design, Designs
from distill.search.exported import Shape
from distill.search.pool import States
from distill.search.views import View
from distill.training.engine import Engine
from distill.training.statistics import ObservationStatistics

_UPDATES, _COMPARED_STATES = 3000, 8192
_CLEARLY_BETTER = 0.9  # a missing input does more harm in closed loop than its fit shows
_MUCH_WIDER = 4
_FULL = 0.8  # of the size; a design that is far smaller has less to gain from training
# A further layer with few units plays worse than its fit shows, so it adds to the error. A wide one
# does not: on robots, deeper students fall less often than shallow ones that fit alike.
_NARROW_LAYER, _NARROW_LAYER_COST = 16, 1.15


@dataclass(frozen=True)
class Proposer:
    designs: Designs
    engine: Engine
    rng: np.random.Generator
    parent: NetworkPolicy
    states: States | None  # in the parent's view; a recurrent network has none

    def propose(self, least: int, most: int, may_drop_inputs: bool) -> NetworkPolicy:
        """A policy whose size is at most `most`; and above `least`, unless it has fewer inputs."""
        designs, own = self.designs, self.designs.of(self.parent)
        # One that is to be larger has its parent's proportions, but may be wider.
        like = (
            own.hidden if most < designs.size(own) else tuple(_MUCH_WIDER * n for n in own.hidden)
        )
        view = own.view
        if may_drop_inputs and self.states:
            view = self._best_view(own, like, least, most)
        if view != own.view:  # what that saves makes room for more units
            least, most = 0, min(most, designs.size(own))
        options = designs.between(view, least, most, like)
        if self.states is None:
            return designs.untrained(options[0], self.rng)
        fullest = max(map(designs.size, options))
        fitted = self._fitted(
            [options[0], *(each for each in options[1:] if designs.size(each) >= _FULL * fullest)]
        )
        return min(fitted, key=lambda each: self._error(each) * _handicap(each.architecture.hidden))

    def _best_view(self, own: Design, like: Shape, least: int, most: int) -> View:
        """Inputs go, the least useful first, for as long as that fits better than losing units."""
        designs, best, lowest = self.designs, own.view, np.inf
        view: View | None = own.view
        while view is not None:
            options = designs.between(view, 0, most, like)[:1]
            if options and (view != own.view or designs.size(options[0]) > least):
                if view == own.view and not designs.narrower_views(view):
                    break
                error = self._error(*self._fitted(options))
                if error >= _CLEARLY_BETTER * lowest:
                    break
                best, lowest = view, error
                if options[0].hidden == like:  # it has all its units, so none is to be won
                    break
            view = self._without_least_useful(Design(own.hidden, view))
        return best

    def _without_least_useful(self, design: Design) -> View | None:
        """The narrower view that adds least to the error, for each input that it saves."""
        views = self.designs.narrower_views(design.view)
        if not views:
            return None
        before, width = self._error(self._pruned(design)), self.designs.width

        def harm(view: View) -> float:
            error = self._error(self._pruned(design._replace(view=view)))
            return (error - before) / (width(design.view) - width(view))

        return min(views, key=harm)

    def _fitted(self, options: list[Design]) -> list[NetworkPolicy]:
        """All have the same view."""
        policies, states = list(map(self._pruned, options)), self.states_in(options[0].view)
        networks = [each.network.to(self.engine.device) for each in policies]
        updates = _UPDATES if self.designs.can_prune else _UPDATES // 20  # a CNN's are slow
        fit(self.engine, networks, self.parent.actions, *states, updates, self.rng)
        return policies

    def _pruned(self, design: Design) -> NetworkPolicy:
        """Its weights are random, unless it is its parent less some units or inputs."""
        assert self.states is not None
        designs, own = self.designs, self.designs.of(self.parent)
        policy = designs.untrained(design, self.rng, self.parent.architecture.sigma)
        is_within = len(design.hidden) == len(own.hidden) and all(
            ours <= theirs for ours, theirs in zip(design.hidden, own.hidden, strict=True)
        )
        if designs.can_prune and is_within:
            inputs, columns = self.states.inputs, designs.columns(design.view, own.view)
            prune_into(policy.network, self.parent.network, inputs, columns)
        else:
            normalises = designs.settings.policy.normalize
            statistics = ObservationStatistics(policy.network.normaliser, normalises)
            statistics.follow(self.states_in(design.view).inputs)
        return policy

    def states_in(self, view: View, count: int | None = None) -> States:
        assert self.states is not None
        columns = self.designs.columns(view, self.designs.of(self.parent).view)
        assert columns is not None
        return States(self.states.inputs[:count].take(columns, axis=1), self.states.labels[:count])

    def _error(self, policy: NetworkPolicy) -> float:
        inputs, labels = self.states_in(self.designs.of(policy).view, _COMPARED_STATES)
        return mismatch(policy.actions, self.engine.infer(policy.network, inputs), labels)


def _handicap(hidden: Shape) -> float:
    return float(_NARROW_LAYER_COST ** sum(units < _NARROW_LAYER for units in hidden[1:]))


def labelled_by(policy: NetworkPolicy, states: States, engine: Engine) -> States:
    """The same states, in which to copy this policy in place of the teacher."""
    outputs = engine.infer(policy.network, states.inputs)
    return States(states.inputs, bounded(outputs, mean_limits(policy.actions, clip_mean=True)))
