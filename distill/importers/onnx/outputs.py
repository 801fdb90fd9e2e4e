"""Which of an ONNX graph's outputs is the action, and whether it is sampled or lacks memory."""

import re
from pathlib import Path

from distill.errors import InputError
from distill.importers.onnx.graph import ModelGraph
from distill.policies.assumptions import Assumptions, as_flags

_EXACTLY_ACTION = re.compile(r"actions?", re.IGNORECASE)
_LIKE_ACTION = re.compile(r"action|deterministic|(^|_)(mus?|means?)($|_)", re.IGNORECASE)
_NO_ACTION = re.compile(
    r"^(state_)?values?(_\w+)?$|critic|std|sigma|log_?p|log_?var|entropy|mask", re.IGNORECASE
)


def choose_output(
    path: Path, graph: ModelGraph, inputs: list[str], outputs: list[str], assumptions: Assumptions
) -> str:
    varying = graph.computed_from(inputs)
    outputs = [name for name in outputs if name in varying] or outputs
    given = assumptions.lookup("output", outputs)
    if given is not None:
        return given
    possible = [name for name in outputs if not _NO_ACTION.search(name)] or outputs
    deterministic = [name for name in possible if not graph.sampling_operator(name)]
    for found in (
        list(filter(_EXACTLY_ACTION.fullmatch, deterministic)),
        list(filter(_LIKE_ACTION.search, deterministic)),
        list(filter(_EXACTLY_ACTION.fullmatch, possible)),
        possible,
    ):
        if len(found) == 1:
            assumptions.default("output", found[0])
            return found[0]
        if found:
            break
    listed = [
        f"{name} (sampled)" if graph.sampling_operator(name) else name for name in outputs[:12]
    ]
    raise InputError(
        f"{path} has the outputs {', '.join(listed)}, and their names do not show which is the "
        f"action. Name it with --assume output=NAME, such as {as_flags({'output': found[0]})}."
    )


def guess_about_output(
    path: Path, graph: ModelGraph, inputs: list[str], output: str, assumptions: Assumptions
) -> None:
    operator = graph.sampling_operator(output)
    if operator:
        assumptions.guess(
            "sampling",
            "intended",
            f"{path} samples its output {output!r} with {operator}, so its actions are noisy and "
            "no seed repeats them. Export the distribution's mode, or name an output that holds "
            "it with --assume output=NAME. The samples are taken as its actions.",
            ["intended"],
        )
    cell = graph.frozen_cell(output, inputs)
    if cell:
        assumptions.guess(
            "memory",
            "none",
            f"the state of the {cell} in {path} is a constant, frozen at export, so the policy "
            "forgets everything between steps and will not act as it did in training. Use its "
            "checkpoint, or export it with its state as an input and an output. It is run "
            "without memory.",
            ["none"],
        )
