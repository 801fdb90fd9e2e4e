"""The keys of --json that say how to call an exported file."""

from collections.abc import Iterator

from msgspec.structs import asdict

from distill.arrays import Tree
from distill.export.onnx.differences import differences, lost_outputs
from distill.export.proving.proof import Export, Proof
from distill.export.request import Format


def calling_json(export: Export) -> Tree:
    form, replaced = export.form, export.replaced
    signature, theirs = form.signature, replaced.signature
    if theirs and theirs.format != form.format.value:
        theirs = None
    # A controller makes the observation itself, so no program has to.
    changes = [] if form.controller else replaced.changes_for(form.interface, form.robot)
    notes = [] if form.controller else list(_notes(export))
    figures: Tree = {
        "config_changes": changes,
        "names_note": " ".join(notes) or None,
        "form_note": form.note or None,
    }
    if signature is None:
        return figures
    is_compared = theirs and not form.controller
    return figures | {
        "input_names": signature.all_inputs,
        "output_names": signature.all_outputs,
        "state_shapes": {each.input: list(each.shape) for each in signature.states},
        "batch": signature.batch if isinstance(signature.batch, int) else "any",
        "opset": signature.opset,
        "metadata_keys": list(signature.metadata),
        "teacher_input_names": theirs and theirs.input_names,
        "teacher_output_names": theirs and theirs.output_names,
        "lost_outputs": lost_outputs(signature, theirs) if theirs and is_compared else [],
    }


def controller_json(proof: Proof) -> Tree | None:
    built, cost = proof.built.controller, proof.measurements.controller_cost
    if built is None:
        return None
    return {
        "joints": built.program.joints,
        "control_hz": built.program.control_hz,
        "sensors": {each.name: each.size for each in built.program.fields if each.is_used},
        "max_error": built.largest_error,
        "steps": built.steps.starts.size,
        "target": asdict(cost) if cost else None,
    }


def _notes(export: Export) -> Iterator[str]:
    form, replaced = export.form, export.replaced
    if replaced.signature is None or replaced.interface is None:
        return
    if form.signature and replaced.signature.format == "onnx":
        yield from differences(form.signature, replaced, export.request.has_names)
    if (
        form.format is Format.TORCHSCRIPT
        and export.policy.state_size
        and not replaced.policy.state_size
    ):
        yield (
            f"Unlike {replaced.words}, it has memory. Call its reset() at each episode's start, "
            "and call it once for each step."
        )
    if form.interface.output is not replaced.interface.output:
        ours, theirs = form.interface.output.value, replaced.interface.output.value
        yield f"This file gives {ours}, where {replaced.words} gives {theirs}."
