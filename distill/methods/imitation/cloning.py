"""Behaviour cloning: regression on a recorded data set, with no environment."""

from collections.abc import Iterator

import numpy as np

from distill.arrays import Floats, Tree
from distill.datasets.demonstrations import Demonstrations
from distill.maths.returns import explained_variance
from distill.methods.critic import Critic, ValueLoss
from distill.methods.imitation.labelled_buffer import LabelledBuffer
from distill.methods.imitation.labels import bounded, mean_limits
from distill.methods.imitation.losses import agreement, imitation_loss
from distill.policies.actions import BoxActions
from distill.policies.network_policy import NetworkPolicy
from distill.policies.sensors import Readings
from distill.settings.schema import StudentSettings
from distill.training.fingerprint import Fingerprint
from distill.training.method import Collect, Method, Setup
from distill.training.progress import iteration_steps
from distill.training.update import Update

_WATCHED_ROWS = 4096  # of the held-out ones, for each iteration's metrics


class Cloning(Method):
    def __init__(
        self,
        setup: Setup[StudentSettings],
        policy: NetworkPolicy,
        data: Demonstrations,
        critic: Critic | None = None,
    ) -> None:
        """A `critic` learns the recorded values, in units of `value_scale`."""
        super().__init__(setup, policy)
        settings, rng, self.family = setup.settings, setup.rng, policy.actions.family
        self.rows = round(self.engine.group.mean(iteration_steps(settings)))
        self.limits = mean_limits(policy.actions, settings.student.clip_mean)
        self.loss = imitation_loss(self.family, self.limits, settings.student)
        self.has_kernel = self.loss.kernel() is not None
        self.student = setup.optimiser("student", policy.network)
        self.training, self.held_out = data.split(settings.dataset.held_out, rng)
        self.watched = self.held_out.head(_WATCHED_ROWS)
        inputs = _replay(policy, self.training, rng)
        setup.statistics(policy).follow(inputs)
        if policy.inputs.frames > 1:  # the mean frame stands for those before an episode's start
            inputs = _replay(policy, self.training, rng)
        self.examples = LabelledBuffer(
            len(inputs), self.student, self.family.width, bool(settings.student.smoothness)
        )
        labels = bounded(self.training.distributions, self.limits)
        self.examples.add_episodes(inputs, labels, self.training.starts)
        self.data = Fingerprint(data.observations, data.distributions)
        # The data comes first, so that another width is refused before the weights fail to load.
        self.saved = ("data", "student")
        if self.examples.is_recurrent:  # its stored states change as it trains
            self.saved += ("examples",)
        self.critic, values = critic, self.training.values
        if critic is not None and critic.statistics is not None and values is not None:
            critic.statistics.follow(self.training.observations)
            self.value_scale = max(float(np.sqrt(np.square(values).mean())), 1e-6)
            self.values = values / np.float32(self.value_scale)
        else:
            self.critic = None

    def gather(self, collect: Collect) -> None:
        """It collects nothing: it learns from the data set alone."""

    def epochs(self) -> Iterator[list[Update]]:
        for (update,) in self.examples.updates(self.loss, self.rows, self.rng):
            if self.critic is None:
                yield [update]
                continue
            order = self.rng.integers(len(self.values), size=update.rows)
            rows = self.training.observations, {"return": self.values}, order, self.optim.minibatch
            yield [update, Update(self.critic.optimiser, ValueLoss(1.0), *rows)]

    def finish(self) -> dict[str, float]:
        """Metrics on some of the held-out rows."""
        ours = self._predict(self.policy, self.watched)
        theirs = bounded(self.watched.distributions, self.limits)
        metrics = agreement(self.family, self.limits, ours, theirs)
        metrics["held_out_error"] = self._error(ours, theirs)
        if self.critic is not None and self.watched.values is not None:
            predicted = self.critic.values(self.watched.observations) * self.value_scale
            metrics["explained_variance"] = explained_variance(predicted, self.watched.values)
        return metrics

    def errors(self, policy: NetworkPolicy) -> Tree:
        """The error on all held-out rows, and that of always taking the mean action."""
        theirs = self.held_out.distributions
        usual = self.examples.columns[1]
        constant = np.exp(usual) if self.limits is None else usual
        return {
            "held_out_error": self._error(self._predict(policy, self.held_out), theirs),
            "constant_error": self._error(np.tile(constant.mean(0), (len(theirs), 1)), theirs),
            "error_measure": "rms"
            if isinstance(self.policy.actions, BoxActions)
            else "disagreement",
            "held_out_rows": len(theirs),
            "training_rows": len(usual),
        }

    def _predict(self, policy: NetworkPolicy, data: Demonstrations) -> Floats:
        inputs = _replay(policy, data, np.random.default_rng(0), through_cell=True)
        return self.engine.infer(policy.network, inputs)

    def _error(self, ours: Floats, theirs: Floats) -> float:
        """The RMS error in the environment's actions, or the share of discrete ones that differ."""
        one, other = (
            self.policy.actions(self.family.mode(p)).astype(float) for p in (ours, theirs)
        )
        if isinstance(self.policy.actions, BoxActions):
            return float(np.sqrt(np.square(one - other).mean()))
        return float((one != other).mean())


def _replay(
    policy: NetworkPolicy,
    data: Demonstrations,
    rng: np.random.Generator,
    through_cell: bool = False,
) -> Floats:
    """The network's inputs, had the policy been run through the recorded episodes."""
    needs_cell = through_cell and policy.network.state_size
    if policy.sensors.are_exact and not policy.cell_at and not needs_cell:
        return policy.features(data.observations, policy.initial_state(len(data.starts)))[0]
    firsts = np.flatnonzero(data.starts)
    lengths = np.diff(firsts, append=len(data.starts))
    firsts, lengths = firsts[np.argsort(-lengths, kind="stable")], -np.sort(-lengths)
    width = policy.network.inputs + policy.network.state_size
    inputs = np.empty((len(data.starts), width), np.float32)
    sense, state = Readings(policy.sensors, rng), policy.initial_state(len(firsts))
    for t in range(lengths[0]):
        rows = firsts[lengths > t] + t
        sense.keep_first(len(rows))
        readings = sense(data.observations[rows], np.full(len(rows), t == 0))
        state = state[: len(rows)]
        inputs[rows], after = policy.features(readings, state)
        state = policy.forward(readings, state)[1] if needs_cell else after
        policy.remember(state, data.actions[rows])
    return inputs
