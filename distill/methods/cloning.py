"""Behaviour cloning: regression on a recorded data set, with no environment."""

from collections.abc import Iterator

import numpy as np

from distill.arrays import Floats, Tree
from distill.datasets.demonstrations import Demonstrations
from distill.maths.returns import explained_variance
from distill.methods.critic import Critic, ValueLoss
from distill.methods.examples import Examples
from distill.methods.fingerprint import Fingerprint
from distill.methods.imitation_losses import agreement, imitation_loss
from distill.methods.labels import bounded, mean_limits
from distill.methods.statistics import ObservationStatistics
from distill.policies.actions import BoxActions
from distill.policies.network_policy import NetworkPolicy
from distill.policies.sensors import Readings
from distill.settings.schema import StudentSettings
from distill.training.engine import Engine
from distill.training.learner import Learner
from distill.training.lesson import Lesson
from distill.training.limits import iteration_steps
from distill.training.method import Collect, Method

_WATCHED_ROWS = 4096  # of the held-out ones, for each iteration's metrics


class Cloning(Method):
    def __init__(
        self,
        policy: NetworkPolicy,
        data: Demonstrations,
        engine: Engine,
        rng: np.random.Generator,
        settings: StudentSettings,
        critic: Critic | None = None,
    ) -> None:
        """A `critic` learns the recorded values, in units of `value_scale`."""
        self.policy, self.engine, self.rng, self.optim = policy, engine, rng, settings.optim
        self.rows = round(engine.team.mean(iteration_steps(settings)))
        self.family = policy.actions.family
        self.limits = mean_limits(policy.actions, settings.student.clip_mean)
        self.loss = imitation_loss(self.family, self.limits, settings.student)
        self.student = Learner("student", policy.network.to(engine.device), self.optim)
        self.training, self.held_out = data.split(settings.dataset.held_out, rng)
        self.watched = self.held_out.head(_WATCHED_ROWS)
        inputs = _replay(policy, self.training, rng)
        ObservationStatistics(
            policy.network.normaliser, settings.policy.normalize, engine.team
        ).follow(inputs)
        self.examples = Examples(len(inputs), self.student, self.family.width)
        labels = bounded(self.training.distributions, self.limits)
        self.examples.add_episodes(inputs, labels, self.training.starts)
        self.parts = {
            # First, so that data of another width is refused before the weights fail to load.
            "data": Fingerprint(data.observations, data.distributions),
            "student": self.student,
        }
        if self.examples.is_recurrent:  # their stored states change as it trains
            self.parts["examples"] = self.examples
        self.critic, values = critic, self.training.values
        if critic is not None and critic.statistics is not None and values is not None:
            critic.statistics.follow(self.training.observations)
            self.value_scale = max(float(np.sqrt(np.square(values).mean())), 1e-6)
            self.values = values[:, None] / np.float32(self.value_scale)
        else:
            self.critic = None

    def gather(self, collect: Collect) -> None:
        """Its data is all there."""

    def epochs(self) -> Iterator[list[Lesson]]:
        for (lesson,) in self.examples.lessons(self.loss, self.rows, self.rng):
            if self.critic is None:
                yield [lesson]
                continue
            order = self.rng.integers(len(self.values), size=lesson.rows)
            rows = self.training.observations, self.values, order, self.optim.minibatch
            yield [lesson, Lesson(self.critic.learner, ValueLoss(1.0), *rows)]

    def finish(self) -> dict[str, float]:
        """On held-out rows."""
        ours = self._predict(self.policy, self.watched)
        theirs = bounded(self.watched.distributions, self.limits)
        metrics = agreement(self.family, self.limits, ours, theirs)
        metrics["held_out_error"] = self._error(ours, theirs)
        if self.critic is not None and self.watched.values is not None:
            predicted = (
                self.critic.values(self.engine, self.watched.observations) * self.value_scale
            )
            metrics["explained_variance"] = explained_variance(predicted, self.watched.values)
        return metrics

    def errors(self, policy: NetworkPolicy) -> Tree:
        """On all the held-out rows; beside it, the error of always taking one action."""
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
        """In the environment's actions: the root of the mean square, or the share that differ."""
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
    """The network's inputs, had the policy lived through the recorded episodes, side by side."""
    needs_cell = through_cell and policy.network.state_size
    if policy.sensors.are_exact and not policy.history and not needs_cell:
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
