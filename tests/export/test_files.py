"""What an export may replace, what it holds, and what else it leaves on the machine."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from gymnasium.spaces import Box

import distill
from distill.export.building.samples import Samples
from distill.names import named
from distill.policies.file import save_policy
from tests.export.cue import Cue, linear, with_gain
from tests.export.helpers import build
from tests.export.test_export import compile_and_run
from tests.helpers import QUICK, ROOT

TASK = """from tests.export.cue import Cue
def make(token=None):
    return Cue()
"""


@pytest.mark.slow
def test_only_an_earlier_export_is_replaced(cli):
    save_policy(with_gain(1), Path("policy"))
    for name in ("mine.h", "mine.onnx"):
        Path(name).write_text("int mine;")
        cli("export", "policy", "--out", name).refused("--overwrite")
        assert Path(name).read_text() == "int mine;"
        assert cli("export", "policy", "--out", name, "--overwrite").status == 0
        assert cli("export", "policy", "--out", name).status == 0
    cli("export", "mine.onnx", "--out", "mine.onnx", "--overwrite").refused("an input")


@pytest.mark.slow
def test_a_runs_teacher_is_never_replaced_even_if_it_is_an_export():
    distill.export_policy(with_gain(1), "policy.onnx")
    before = Path("policy.onnx").read_bytes()
    run = distill.train_student("policy.onnx", Cue, steps=256, settings=QUICK)
    with pytest.raises(distill.InputError, match="never replaced"):
        distill.export_policy(run, "policy.onnx", Cue, min_score=-math.inf, overwrite=True)
    assert Path("policy.onnx").read_bytes() == before


@pytest.mark.slow
def test_an_export_holds_no_folder_and_no_arguments_value(tmp_path):
    Path("secret project").mkdir()
    Path("secret project/task.py").write_text(TASK)
    env, token = "secret project/task.py:make", {"env_kwargs.token": "hunter2"}
    run = distill.train_student(with_gain(1), env, steps=256, settings=QUICK | token)
    for name in ("p.h", "p.onnx"):
        distill.export_policy(run, name, env, min_score=-math.inf, episodes=4)
        content = Path(name).read_bytes()
        assert b"task.py:make" in content
        for private in ("secret", "hunter2", tmp_path.name):
            assert private.encode() not in content
    metadata = {each.key: each.value for each in onnx.load("p.onnx").metadata_props}
    assert list(json.loads(metadata["distill.source"])["env_kwargs"]) == ["token"]

    with pytest.raises(distill.InputError, match=r"env_kwargs\.token"):
        distill.evaluate("p.onnx", env)
    again = distill.evaluate("p.onnx", env, episodes=4, settings=token)
    assert again.return_mean == pytest.approx(distill.evaluate(run, env, episodes=4).return_mean)


def test_what_was_assumed_is_recorded_without_its_folders(tmp_path):
    policy = with_gain(1)
    policy.files = [str(tmp_path / "secret project" / "model.pt")]
    policy.assumptions.guess("sigma", "1", f"{policy.files[0]} holds no σ.")
    samples = Samples.synthetic(policy)
    for c_name in (None, "p"):
        content = build(policy, samples, c_name)[0]
        assert b"model.pt holds no" in content and b"secret" not in content


def test_names_in_other_scripts_stay_distinct_in_the_header():
    names = ["左前膝", "右前膝", "a*/", "a?/", "\u202ex$"]
    policy = linear(1.0, actions=named(Box(-1, 1, (5,)), names))
    distill.export_policy(policy, "p.h")
    lines = Path("p.h").read_text(encoding="utf-8").partition("action has:\n")[2].splitlines()
    assert [line.split()[-1] for line in lines[:5]] == [
        *("左前膝", "右前膝", "a%2A/", "a%3F/", "%E2%80%AEx%24")
    ]
    main = '#include "p.h"\nint main(void) { return p_self_test(); }\n'
    assert compile_and_run(main, "gcc", "-std=c99").returncode == 0


@pytest.mark.slow
def test_onnx_runtime_stores_no_device_id_and_a_header_does_without_it(tmp_path):
    save_policy(with_gain(1), Path("policy"))
    program = """import sys, distill
distill.export_policy("policy", "p.h")
assert "onnxruntime" not in sys.modules
distill.export_policy("policy", "p.onnx")
distill.load_policy("p.onnx")
"""
    home = tmp_path / "home"
    home.mkdir()
    variables = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", program], env=variables, check=True)
    assert [each for each in home.rglob("*") if "onnx" in each.name or "device" in each.name] == []
