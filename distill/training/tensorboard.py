"""A copy of the metrics for TensorBoard."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from distill.arrays import Array
from distill.runs.folder import Run
from distill.settings.schema import Settings
from distill.training.loop import Callback, Iteration
from distill.training.progress import passes_multiple


@contextmanager
def mirrored(
    run: Run, settings: Settings, steps_done: int, histograms: Callable[[], dict[str, Array]] = dict
) -> Iterator[Callback | None]:
    if not (settings.log.tensorboard or settings.log.histograms):
        yield None
        return
    from torch.utils.tensorboard import SummaryWriter

    # Purging hides what an interrupted process wrote after its last checkpoint.
    with SummaryWriter(run.path / "tensorboard", purge_step=steps_done + 1, flush_secs=10) as board:

        def write(iteration: Iteration) -> None:
            if iteration.metrics.get("steps") != iteration.steps:  # a search is scoring
                return
            for name, value in iteration.metrics.items():
                if name != "steps" and not math.isnan(value):
                    board.add_scalar(name, value, iteration.steps)
            if passes_multiple(iteration.number - 1, iteration.number, settings.log.histograms):
                for name, values in histograms().items():
                    if values.size:
                        board.add_histogram(name, values, iteration.steps)

        yield write
