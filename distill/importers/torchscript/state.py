"""What `forward` keeps between steps. Only a recurrent cell's state may be kept, and it must be."""

from typing import Any

from distill.importers.chain import NotAChain
from distill.importers.torchscript.values import Constant, Slot, Step, Variable


class State:
    def __init__(self) -> None:
        self.fed: dict[Step, list[Constant]] = {}  # the state that each cell was given
        self.written: dict[Slot, Any] = {}
        self.computed_with: set[str] = set()  # the storages that were read as constants

    def write(self, target: Constant, value: Any) -> None:
        if target.slot is None or target.is_copy:
            raise NotAChain("it fills in a tensor in place")
        if not target.is_whole_slot or target.slot in self.written:
            raise other_memory(target.slot)
        self.written[target.slot] = value

    def check(self, steps: tuple[Step, ...]) -> list[Slot]:
        """The slots that hold the state of the cells among `steps`."""
        slots: list[Slot] = []
        for end, step in enumerate(steps, 1):
            for number, given in enumerate(self.fed.get(step, ())):
                if (slot := given.slot) is None or slot not in self.written:
                    raise NotAChain("its recurrent cell's state is not kept for the next step")
                kept = self.written[slot]
                is_own = isinstance(kept, Variable) and kept.is_state(steps[:end], number)
                if not (is_own and given.is_whole_slot):
                    raise NotAChain(
                        f"it does not feed its cell's state back unchanged in {slot.name}"
                    )
                slots.append(slot)
        storages = set(self.computed_with)
        for slot in self.written:
            if slot not in slots or slot.storage in storages:
                raise other_memory(slot)
            storages.add(slot.storage)
        return slots


def other_memory(slot: Slot) -> NotAChain:
    return NotAChain(
        f"it keeps something between steps in {slot.name}, such as a history of observations, "
        "that is not just a GRU's or LSTM's state"
    )
