"""C headers on emulated cores, beside emx-onnx-cgen; `--integer` against float; a flash budget."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import distill
from benchmarks.common import header, job, jobs, row, selected, sets, warm_kernels
from benchmarks.peers import own_python
from benchmarks.robust import GO1
from distill.export import operations as ops
from distill.export.cores import CORES, CrossCompiler
from distill.export.emulator import Emulator
from distill.export.program import compile_policy
from distill.jobs.export.proof import Samples

FORMS = {"float": [], "--int8": ["--int8"], "--integer": ["--integer"]}
MEASURED = ("cortex-m0plus", "cortex-m4f")
TASKS = ("Ant", "HalfCheetah", "Hopper", "InvertedDoublePendulum", "Reacher", "Swimmer", "Walker2d")


def plain_onnx(policy):
    """The student as the peer would be given it: without our guards against NaN."""
    nodes, constants = [], []

    def add(kind, *arrays, **attributes):
        names = [f"c{len(constants) + i}" for i in range(len(arrays))]
        constants.extend(map(numpy_helper.from_array, map(np.float32, arrays), names))
        inputs = [nodes[-1].output[0] if nodes else "obs", *names]
        nodes.append(helper.make_node(kind, inputs, [f"x{len(nodes)}"], **attributes))

    for op in compile_policy(policy).operations:
        match op:
            case ops.Normalise():
                add("Sub", op.centre), add("Mul", op.gain), add("Clip", -op.limit[0], op.limit[0])
            case ops.Dense():
                add("Gemm", op.weights, op.bias, transB=1)
            case ops.Activate() | ops.ScaleToBox(squash=True):  # Go1's box is ±1
                add("Tanh")
    sizes = {"obs": policy.observed, nodes[-1].output[0]: policy.family.size}
    ends = [
        [helper.make_tensor_value_info(k, onnx.TensorProto.FLOAT, [1, n])] for k, n in sizes.items()
    ]
    graph = helper.make_graph(nodes, "model", *ends, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def peer_cost(policy, core):
    """With the same compiler and flags as ours, and newlib for its tanhf."""
    onnx.save(plain_onnx(policy), "peer.onnx")
    options = (
        "--large-weight-threshold 0 --large-temp-threshold 0 --fp32-accumulation-strategy simple"
    )
    command = [own_python("emx").with_name("emx-onnx-cgen"), "compile", "peer.onnx", "peer.c"]
    subprocess.run([*command, *options.split()], check=True, capture_output=True)
    compiler = replace(CrossCompiler.find(CORES[core]), libraries=["-lm", "-lc", "-lgcc"])
    emulator = Emulator(CORES[core], compiler.link({"main.c": Path("peer.c").read_text()}, "model"))
    observations, calls = Samples.synthetic(policy).observations[:8], []
    for observation in observations:
        calls.append(emulator.call([observation.tobytes(), bytes(4 * policy.family.size)]))
        action = np.frombuffer(calls[-1].buffers[1], np.float32)
        np.testing.assert_allclose(action, policy.predict(observation)[0], atol=1e-4)
    return {
        "instructions": max(each.instructions for each in calls),
        "flash_bytes": emulator.flash_bytes,
    }


def costs():
    if "gcc" not in CrossCompiler.find(CORES[MEASURED[0]]).name:
        sys.exit("the peer needs libm: install gcc-arm-none-eabi and libnewlib-arm-none-eabi")
    run = job("student", *GO1, "--hidden", "24,24", "--seed", 1).summary["run"]
    header("Instructions; bytes of flash", *MEASURED)
    export, found = ["export", run, "--out", "go1.h", "--episodes", 10, "--target"], {}
    for name, flags in FORMS.items():
        found[name] = [job(*export, core, *flags).summary["target"] for core in MEASURED]
    found["emx-onnx-cgen, float"] = [peer_cost(distill.load_policy(run), core) for core in MEASURED]
    for name, cells in found.items():
        row(name, *(f"{each['instructions']:,}; {each['flash_bytes']:,}" for each in cells))
    print("\n{compiler}; --integer links {library_functions}".format(**found["--integer"][0]))


def scores():
    students = {
        "go1": GO1,
        "Hopper, GRU": ["--teacher", "pretrained:Hopper-v5", "--observe", "0:5", "--memory", "gru"],
    }
    students |= {task: ["--teacher", f"pretrained:{task}-v5"] for task in TASKS}
    runs = jobs([["student", *words, "--robust", "--seed", 1] for words in students.values()])
    exports = [
        ["export", each["run"], "--out", f"p{i}.h", "--integer"] for i, each in enumerate(runs)
    ]
    header(
        "Student", "Calm: float", "Integer", "Largest loss in a condition", "Trained with rounding"
    )
    for name, result in zip(students, jobs(exports, sets("threads=1")), strict=True):
        calm, *_ = rows = result["conditions"]
        worst = max(rows, key=lambda each: each["policy_score"] - each["score"])
        loss = f"{worst['policy_score'] - worst['score']:.3f}, {worst['disturbance']}"
        row(
            name,
            f"{calm['policy_score']:.3f}",
            f"{calm['score']:.3f}",
            loss,
            result["trained_in_int8"],
        )


def shrink():
    flags = ["--robust", "--integer", "--target", "cortex-m4f", "--flash", "8KB", "--seed", 1]
    found = (process := job("shrink", *GO1, *flags, may_miss=True)).summary
    score = "{:.3f} ({:.3f} to {:.3f})".format(found["score"], *found["score_interval"])
    cost = (f"{found['target'][key]:,}" for key in ("flash_bytes", "instructions"))
    header("Hidden", "Flash", "Instructions", "Score (95% interval)", "Confirmed", "Seconds")
    row(found["hidden"], *cost, score, found["passed"], f"{process.seconds:.0f}")


def main():
    warm_kernels()
    for table in (costs, scores, shrink):
        if selected(table.__name__):
            table()
            print()
