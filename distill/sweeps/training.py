"""Training the runs of a sweep: side by side where they can be, and otherwise in turn."""

import logging
import shlex
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from queue import SimpleQueue

from distill.cpus import thread_count
from distill.errors import InputError, counted
from distill.files import writing
from distill.runs.changes import as_stored
from distill.runs.folder import Run, StrPath
from distill.runs.places import new_folder, unused_folder
from distill.runs.sweep import Sweep, SweepFailed, SweepProgress, SweepWatcher
from distill.runs.writer import RunWriter
from distill.settings.schema import Table
from distill.sweeps.grid import Grid
from distill.sweeps.packing import can_run_beside_others, packed
from distill.sweeps.worker import Ended, Message, Trained, Warned, Worker, why_it_failed
from distill.training.distributed.ranks import launched_group
from distill.training.job import Job
from distill.training.loop import Callback, Iteration
from distill.training.progress import planned_steps
from distill.training.trainer import Trainer, try_set_up

log = logging.getLogger(__name__)


def train(
    job_with: Callable[[Table], Job], grid: Grid, out: StrPath | None, callback: Callback | None
) -> Run | Sweep:
    """One run, unless the grid varies something. `job_with` takes the settings that it varies."""
    if not grid.values:
        return Trainer(job_with({}), callback).start(out)
    jobs = {name: job_with(changes) for name, changes in grid.combinations().items()}
    return _start_sweep(jobs, out, callback)


def _start_sweep(jobs: Mapping[str, Job], out: StrPath | None, callback: Callback | None) -> Sweep:
    """`jobs` are by the names of their runs. Nothing is written unless all of them are accepted."""
    folder, every = unused_folder(out), list(jobs.values())
    _refuse_repeats(jobs)
    with closing(_Sweeping(every, callback)) as sweeping:
        for number, job in enumerate(every):
            job.prepare(every[:number])
        # Of those that differ in more than their seed.
        for job in {repr(as_stored(job.settings) | {"seed": 0}): job for job in every}.values():
            if can_run_beside_others(job):
                try_set_up(job, is_new=True)
        env = every[0].settings.env.rpartition(":")[2]
        path = new_folder(folder, every[0].parent, f"{env}-sweep")
        runs = {Run(path / name): job for name, job in jobs.items()}
        for run, job in runs.items():  # with its settings alone, `resume` can start a run
            with writing(run.path):
                run.path.mkdir()
            RunWriter(run, job.settings).write_settings(job.settings)
        return sweeping.finished(Sweep(path, list(runs)), runs)


def resume_sweep(sweep: Sweep, jobs: Mapping[Run, Job], callback: Callback | None) -> Sweep:
    with closing(_Sweeping(list(jobs.values()), callback)) as sweeping:
        return sweeping.finished(sweep, jobs)


def _refuse_repeats(jobs: Mapping[str, Job]) -> None:
    names: dict[str, str] = {}
    for name, job in jobs.items():
        earlier = names.setdefault(repr(as_stored(job.settings)), name)
        if earlier != name:
            raise InputError(f"{earlier} and {name} would be the same run. Give each value once.")


class _Sweeping:
    """Its workers start at once, so that they load torch while the sweep is being prepared."""

    def __init__(self, jobs: list[Job], callback: Callback | None) -> None:
        if launched_group().size > 1:
            raise InputError("a launcher's ranks train one run. Start a sweep without a launcher.")
        self.watcher = callback if isinstance(callback, SweepWatcher) else None
        self.users_callback = None if self.watcher else callback
        threads = thread_count(jobs[0].settings.threads) if jobs else 1
        count = min(threads, len(jobs))
        # A user's callback reaches the policy, and so must be in the same process.
        if count < 2 or self.users_callback or not all(map(can_run_beside_others, jobs)):
            count = 0
        self.cpus, self.inbox = (
            threads // max(1, count),
            SimpleQueue[tuple[Worker, Message | None]](),
        )
        self.workers: list[Worker] = []
        self.idle = [self._new_worker() for _ in range(count)]
        self.steps: dict[Run, int] = {}
        self.planned: dict[Run, int] = {}
        self.errors: dict[Run, str | None] = {}  # of the runs that have ended

    def finished(self, sweep: Sweep, jobs: Mapping[Run, Job]) -> Sweep:
        self.planned = {run: planned_steps(job.settings) for run, job in jobs.items()}
        parcels = {run: packed(job, run) if self.idle else None for run, job in jobs.items()}
        for_workers = {run: parcel for run, parcel in parcels.items() if parcel}
        at_once = len(self.idle) if for_workers else 1
        log.info("Training %s in %s, %d at a time.", counted(len(jobs), "run"), sweep.path, at_once)
        again = f"distill resume {shlex.quote(str(sweep.path))}"
        try:
            self._side_by_side(for_workers)
            for run in (run for run in jobs if run not in for_workers):
                self._in_this_process(run, jobs[run])
        except KeyboardInterrupt as interrupt:
            interrupt.__notes__ = [f"The last checkpoints are kept. Continue with: {again}"]
            raise
        failures = {run: self.errors[run] or "" for run in jobs if self.errors[run]}
        result = Sweep(sweep.path, sweep.runs, failures)
        if failures:
            lines = [f"{len(failures)} of {counted(len(jobs), 'run')} failed."]
            for why in dict.fromkeys(failures.values()):
                names = (run.path.name for run in failures if failures[run] == why)
                lines.append(f"{', '.join(names)}: {why}")
            raise SweepFailed("\n".join([*lines, f"To try those again: {again}"]), result)
        return result

    def close(self) -> None:
        """Wait for the workers to save their runs, unless a second Ctrl-C ends that."""
        try:
            for worker in self.workers:
                worker.dismiss()
            for worker in self.workers if self.planned else ():
                worker.process.wait()
        finally:
            for worker in self.workers:
                worker.process.kill()
                worker.process.wait()

    def _side_by_side(self, parcels: Mapping[Run, bytes]) -> None:
        waiting, busy = deque(parcels), dict[Worker, Run]()
        while waiting or busy:
            while waiting and self.idle:
                worker = self.idle.pop()
                busy[worker] = waiting.popleft()
                worker.send(parcels[busy[worker]])
            worker, message = self.inbox.get()
            match message:
                case Trained(steps):
                    self._report(busy[worker], steps)
                case Warned(text):
                    log.warning("%s", text)
                case Ended(error):
                    self._end(busy.pop(worker), error)
                    self.idle.append(worker)
                case None:
                    status, self.idle = (
                        worker.process.wait(),
                        [w for w in self.idle if w is not worker],
                    )
                    if worker in busy:
                        self._end(busy.pop(worker), f"its process died, with the status {status}.")
                    if waiting:
                        self.idle.append(self._new_worker())

    def _in_this_process(self, run: Run, job: Job) -> None:
        def callback(iteration: Iteration) -> None:
            self._report(run, iteration.steps)
            if self.users_callback:
                self.users_callback(iteration)

        try:
            with _only_warnings():
                Trainer(job, callback).resume(run)
        except Exception as error:
            self._end(run, why_it_failed(error))
        else:
            self._end(run, None)

    def _new_worker(self) -> Worker:
        self.workers.append(Worker(self.cpus, self.inbox))
        return self.workers[-1]

    def _end(self, run: Run, error: str | None) -> None:
        self.errors[run] = error
        self._report(run, self.planned[run])

    def _report(self, run: Run, steps: int) -> None:
        self.steps[run] = min(steps, self.planned[run])
        if self.watcher:
            counts = len(self.errors), len(self.planned), sum(self.steps.values())
            self.watcher.watch_sweep(SweepProgress(*counts, sum(self.planned.values())))


@contextmanager
def _only_warnings() -> Iterator[None]:
    """Each run's own notes would bury the sweep's progress."""
    logger = logging.getLogger("distill")
    level = logger.level
    logger.setLevel(max(logger.getEffectiveLevel(), logging.WARNING))
    try:
        yield
    finally:
        logger.setLevel(level)
