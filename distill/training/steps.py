"""The gradient steps of one update, by the kernels or by autograd."""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple, cast

import numpy as np
import torch

from distill.arrays import Array, Floats
from distill.kernels import update as kernels
from distill.kernels.gru import Tape
from distill.kernels.layout import Mlp, gru_view
from distill.policies.networks import Network, Trainable
from distill.training.sequences import PADDING
from distill.training.update import Update, checked


class UpdateResult(NamedTuple):
    metrics: dict[str, float]  # the loss's, each a mean over the samples
    norm: float  # of the gradients, on average
    dropped: int = 0  # segments whose gradient was not finite


class Steps:
    def __init__(
        self,
        update: Update,
        lr: float,
        mlp: Mlp | None,
        fused_adam: bool,
        around_autograd: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        """With an `mlp`, the kernels compute the gradient."""
        self.update, self.optimiser, self.mlp = update, update.optimiser, mlp
        self.around_autograd, self.gru = around_autograd, None
        self.lr = lr * update.optimiser.lr_factor
        self.adam = self.optimiser.kernel_state if fused_adam else None
        self.totals: Counter[str] = Counter()  # of each metric, over the samples so far
        kernel = update.kernel if mlp else None
        if mlp and kernel:
            values = np.array(kernel.hyperparameters, np.float32)
            address = kernels.LOSS.address(kernel.function)
            loss = address, values, float(kernel.weight), update.is_summed
            self.loss, self.metrics = kernels.CompiledLoss(*loss), kernel.metrics
            self.gru = gru_view(cast(Network, self.optimiser.network))
            names = (*kernel.fields, *(name for name in kernel.if_given if name in update.batch))
            fields = [update.batch[name] for name in names]
            # One field alone may be a student's whole buffer, which must not be copied.
            packed = fields[0] if len(fields) == 1 else np.column_stack(fields)
            self.targets = np.ascontiguousarray(packed.reshape(len(packed), -1), np.float32)

    def epoch(self) -> UpdateResult:
        update, norms = self.update, 0.0
        if update.segments:
            return self._step_on_the_mean()
        if self.mlp and self.adam and not (update.cuts or self.gru):
            rows = (cast(Floats, update.inputs), self.targets, update.order, update.minibatch)
            totals = np.zeros(len(self.metrics))
            norms = kernels.run_epoch(self.mlp, self.loss, self.adam, *rows, self.lr, totals)
            self.totals.update(dict(zip(self.metrics, totals.tolist(), strict=True)))
        else:
            for picks in update.minibatches():
                self.totals.update(self.gradient(picks))
                norms = norms + self.apply()
                if not math.isfinite(norms):
                    break
        return self.result(norms / max(1, update.steps))

    def result(self, norm: float) -> UpdateResult:
        rows = self.update.rows or math.nan
        return UpdateResult({name: total / rows for name, total in self.totals.items()}, norm)

    def gradient(self, picks: Array) -> dict[str, float]:
        """Fills the optimiser's gradient, and returns each metric's sum over these samples."""
        update, network = self.update, self.optimiser.network
        if self.mlp and self.adam:
            totals = self._by_kernels(self.mlp, picks, self.adam.gradient)
            return dict(zip(self.metrics, totals.tolist(), strict=True))
        if not (network.is_users or getattr(update.loss, "is_users", False)):
            return self._by_autograd(picks)
        seed = zlib.crc32(picks.tobytes(), int(self.optimiser.steps[0]))
        with _in_training(network, seed):
            return self._by_autograd(picks)

    def _by_kernels(self, mlp: Mlp, picks: Array, gradient: Floats) -> Array:
        inputs, gru, totals = (
            cast(Floats, self.update.inputs),
            self.gru,
            np.zeros(len(self.metrics)),
        )
        if gru is None:
            rows, unwanted = (inputs, self.targets, picks), np.empty((0, 0), np.float32)
            kernels.compute_gradient(mlp, self.loss, *rows, gradient, unwanted, totals)
            return totals
        sequences = np.ascontiguousarray(picks.reshape(len(picks), -1))
        tape = Tape.unrolled(gru, inputs, sequences)
        features = tape.features(gru, sequences)
        rows = features, self.targets[sequences[sequences != PADDING]], np.arange(len(features))
        of_mlp, of_cell = np.split(gradient, [len(mlp.weights)])
        d_features = np.empty(features.shape[::-1], np.float32)
        kernels.compute_gradient(mlp, self.loss, *rows, of_mlp, d_features, totals)
        tape.backward(gru, sequences, d_features, of_cell)
        return totals

    def _by_autograd(self, picks: Array) -> dict[str, float]:
        update, network = self.update, self.optimiser.network
        with self.around_autograd():
            outputs = network(network.tensor(update.inputs[picks]))
        if picks.ndim == 2:
            valid = picks != PADDING
            outputs, picks = outputs[network.tensor(valid)], picks[valid]
        batch = {name: network.tensor(field[picks]) for name, field in update.batch.items()}
        loss, metrics = checked(update.loss(outputs, batch), len(outputs))
        self.optimiser.compute_gradient(loss)
        return {name: float(values.detach().sum()) for name, values in metrics.items()}

    def apply(self) -> float:
        """Takes Adam's step, and returns the gradient's norm."""
        if self.adam is None:
            return self.optimiser.apply_gradient(self.lr)
        return kernels.apply_gradient(self.optimiser.weights.numpy(), self.adam, self.lr)

    def _step_on_the_mean(self) -> UpdateResult:
        gradient, segments = self.optimiser.gradient, self.update.segments
        total, kept = torch.zeros_like(gradient), 0
        for picks in segments:
            sums, rows = self.gradient(picks), (picks != PADDING).sum()
            if gradient.norm().isfinite():
                total, kept = total + gradient, kept + 1
                self.totals.update({name: value / rows for name, value in sums.items()})
        if not kept:
            return UpdateResult({}, 0.0, len(segments))
        gradient.copy_(total / kept)
        metrics = {name: float(value / kept) for name, value in self.totals.items()}
        return UpdateResult(metrics, self.apply(), len(segments) - kept)


@contextmanager
def _in_training(network: Trainable, seed: int) -> Iterator[None]:
    """For a user's code. Its dropout and samples follow the run's seed, so resuming is exact."""
    device = network.flat_weights().device
    modes = [(module, module.training) for module in network.modules()]
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        network.train()
        try:
            yield
        finally:
            for module, was_training in modes:
                module.training = was_training
