"""A lesson's epoch: gradients by the kernels or by autograd, and the steps that they give."""

import math
from typing import NamedTuple

import numpy as np
import torch

from distill.arrays import Array
from distill.fused import update
from distill.fused.layout import Mlp
from distill.training.lesson import Lesson
from distill.training.sequences import PADDING


class Outcome(NamedTuple):
    terms: Array  # the mean of each
    norm: float  # of the gradients, on average
    dropped: int = 0


class Steps:
    def __init__(self, lesson: Lesson, lr: float, mlp: Mlp | None, fused_adam: bool) -> None:
        """With an `mlp`, the gradient is the kernels'."""
        self.lesson, self.learner, self.mlp = lesson, lesson.learner, mlp
        self.lr = lr * lesson.learner.lr_factor
        self.kernel = lesson.loss.kernel() if mlp else None
        self.adam = self.learner.kernel_state if fused_adam else None

    def epoch(self) -> Outcome:
        lesson, totals, norms = self.lesson, np.zeros(len(self.lesson.loss.terms)), 0.0
        if not len(lesson.order):
            return Outcome(totals * math.nan, 0.0)
        if lesson.parts:
            return self._on_the_mean()
        if self.mlp and self.kernel and self.adam and not lesson.cuts:
            rows = (lesson.inputs, lesson.targets, lesson.order, lesson.minibatch)
            norms = update.run_epoch(self.mlp, self.kernel, self.adam, *rows, self.lr, totals)
        else:
            for picks in lesson.minibatches():
                totals += self.gradient(picks)
                if not math.isfinite(norms := norms + self.apply()):
                    break
        return Outcome(totals / lesson.rows, norms / lesson.updates)

    def gradient(self, picks: Array) -> Array:
        """Fills the learner's gradient, and returns the sum of each reported term."""
        lesson, network = self.lesson, self.learner.network
        if self.mlp and self.kernel and self.adam:
            totals = np.zeros(len(lesson.loss.terms))
            rows = (lesson.inputs, lesson.targets, picks)
            update.compute_gradient(self.mlp, self.kernel, *rows, self.adam.gradient, totals)
            return totals
        outputs = network(network.tensor(lesson.inputs[picks]))
        if picks.ndim == 2:
            real = picks != PADDING
            outputs, picks = outputs[network.tensor(real)], picks[real]
        loss, terms = lesson.loss(outputs, network.tensor(lesson.targets[picks]))
        self.learner.compute_gradient(loss)
        with torch.no_grad():
            return torch.stack(terms).sum(1).cpu().numpy()

    def apply(self) -> float:
        if self.adam is None:
            return self.learner.apply_gradient(self.lr)
        return update.apply_gradient(self.learner.weights.numpy(), self.adam, self.lr)

    def _on_the_mean(self) -> Outcome:
        gradient, parts = self.learner.gradient, self.lesson.parts
        total, kept = torch.zeros_like(gradient), []
        for picks in parts:
            terms = self.gradient(picks) / (picks != PADDING).sum()
            if gradient.norm().isfinite():
                total += gradient
                kept.append(terms)
        if not kept:
            return Outcome(np.full(len(self.lesson.loss.terms), np.nan), 0.0, len(parts))
        gradient.copy_(total / len(kept))
        return Outcome(np.mean(kept, axis=0), self.apply(), len(parts) - len(kept))
