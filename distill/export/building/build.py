"""Building an exported file in any form."""

from dataclasses import replace

from distill.export.building.agreement import allowed_share
from distill.export.building.built import Built, BuiltController
from distill.export.building.header import build_header
from distill.export.building.samples import Samples
from distill.export.controller.onnx_file import OnnxController
from distill.export.controller.steps import SimulatedSteps
from distill.export.form import Form
from distill.export.onnx.runner import OnnxRunner
from distill.export.program import Program
from distill.export.request import Format
from distill.export.torchscript.runner import TorchScriptRunner


def build(program: Program, samples: Samples, form: Form) -> Built:
    program = replace(program, chosen_interface=form.interface)
    if form.c_name is not None:
        return build_header(program, samples, form.c_name, form.controller)
    if form.format is Format.TORCHSCRIPT:
        script = TorchScriptRunner(program)
        return Built(program, script.model, script)
    if form.controller is None:
        onnx = OnnxRunner(program, form.signature)
        return Built(program, onnx.model, onnx)
    assert form.signature is not None
    whole = OnnxController(form.controller, program, form.signature)
    steps = SimulatedSteps.recorded(form.controller, program)
    error = steps.largest_error(whole, allowed_share(program))
    controller = BuiltController(form.controller, whole, steps, error)
    return Built(program, whole.model, OnnxRunner(program), None, controller)
