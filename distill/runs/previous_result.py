"""Keeping a finished run's result when it trains on, since the new one may be worse."""

import filecmp
import logging
import shutil
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from distill.errors import InputError
from distill.files import replacing, writing
from distill.runs.folder import CANDIDATES, HEADER, POLICY, SUMMARY, Run
from distill.storage import hold_the_same

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PreviousResult:
    """policy-STEPS.safetensors, summary-STEPS.json, and of a search any policy-STEPS.h."""

    run: Run
    label: str

    @classmethod
    def copied_from(cls, run: Run) -> "PreviousResult":
        steps = "earlier"
        with suppress(InputError):  # a damaged summary is about to be replaced
            steps = str(run.summary["steps"])
        earlier, numbers = cls(run, steps), count(2)
        while earlier._is_taken():  # a search can finish twice at one count of steps
            earlier = cls(run, f"{steps}-{next(numbers)}")
        for name in earlier._results():
            with replacing(earlier.path_of(name)) as partial:
                shutil.copyfile(run.path / name, partial)
        return earlier

    def path_of(self, name: str) -> Path:
        return self.run.path / Path(name).with_stem(f"{Path(name).stem}-{self.label}")

    def take_summary(self) -> None:
        """From now on the run is unfinished."""
        with writing(self.run.path / SUMMARY):
            (self.run.path / SUMMARY).replace(self.path_of(SUMMARY))

    def drop_if_unchanged(self) -> None:
        """Once the run has finished again. It may only have been evaluated anew."""
        if not self.path_of(POLICY).is_file():
            return
        copies = [name for name in (POLICY, HEADER) if self.path_of(name).is_file()]
        if not all(map(self._is_unchanged, copies)):
            log.info("The earlier policy is kept as %s.", self.path_of(POLICY))
            return
        for name in (*self._results(), SUMMARY):
            self.path_of(name).unlink(missing_ok=True)

    def _results(self) -> list[str]:
        names = (POLICY, HEADER) if self.run.has(CANDIDATES) else (POLICY,)
        return [name for name in names if self.run.has(name)]

    def _is_taken(self) -> bool:
        """Copies that a failed attempt left do not count."""
        copies = [name for name in (POLICY, HEADER) if self.path_of(name).exists()]
        return self.path_of(SUMMARY).exists() or not all(map(self._is_unchanged, copies))

    def _is_unchanged(self, name: str) -> bool:
        now, earlier = self.run.path / name, self.path_of(name)
        if name == POLICY:
            return hold_the_same(now, earlier)
        return now.is_file() and filecmp.cmp(now, earlier, shallow=False)
