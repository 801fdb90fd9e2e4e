"""What `forward` keeps between steps. Only a recurrent cell's state may be kept, and it must be."""

from typing import Any

from distill.importers.chain import NotAChain
from distill.importers.torchscript.values import Constant, Step, StoredTensor, Variable


class State:
    def __init__(self) -> None:
        self.fed: dict[Step, list[Constant]] = {}  # the state that each cell was given
        self.written: dict[StoredTensor, Any] = {}
        self.computed_with: set[str] = set()  # the storages that were read as constants

    def write(self, target: Constant, value: Any) -> None:
        if target.stored is None or target.is_copy:
            raise NotAChain("it fills in a tensor in place")
        if not target.is_all_of_stored or target.stored in self.written:
            raise other_memory(target.stored)
        self.written[target.stored] = value

    def check(self, steps: tuple[Step, ...]) -> list[StoredTensor]:
        """The buffers that hold the state of the cells among `steps`."""
        buffers: list[StoredTensor] = []
        for end, step in enumerate(steps, 1):
            for number, given in enumerate(self.fed.get(step, ())):
                stored = given.stored
                if stored is None or stored not in self.written:
                    raise NotAChain("its recurrent cell's state is not kept for the next step")
                kept = self.written[stored]
                is_own = isinstance(kept, Variable) and kept.is_state(steps[:end], number)
                if not (is_own and given.is_all_of_stored):
                    raise NotAChain(
                        f"it does not feed its cell's state back unchanged in {stored.name}"
                    )
                buffers.append(stored)
        storages = set(self.computed_with)
        for stored in self.written:
            if stored not in buffers or stored.storage in storages:
                raise other_memory(stored)
            storages.add(stored.storage)
        return buffers


def other_memory(stored: StoredTensor) -> NotAChain:
    return NotAChain(
        f"it keeps something between steps in {stored.name}, such as a history of observations, "
        "that is not just a GRU's or LSTM's state"
    )
