"""Where MuJoCo has no `mujoco.batch`. `make check-oldest` runs every quick test on such a one."""

import json
import subprocess
import sys

import mujoco
import numpy as np
import pytest

import distill
from distill.envs.mujoco.plain_batch import PlainBatch
from tests.helpers import ROOT

WITHOUT = "import sys; sys.modules['mujoco.batch'] = None; import distill.__main__"


def test_each_copy_follows_plain_mujoco_with_its_own_model():
    path = str(ROOT / "distill/robots/quadruped.xml")
    sim = PlainBatch(mujoco.MjModel.from_xml_path(path), 3)
    positions, controls = sim.bind("xpos"), np.random.default_rng(0).normal(size=sim.ctrl.shape)
    sim.expand("body_mass")[2] *= 2
    sim.expand("opt.gravity")[2] /= 3
    sim.set_const()
    sim.ctrl = controls
    sim.actuator(3).ctrl = controls[:, 3:4] = 0.25
    named = [
        ("body", 4, "xmat"),
        ("joint", 2, "qvel"),
        ("geom", 3, "xpos"),
        ("actuator", 1, "force"),
    ]
    views = [getattr(getattr(sim, kind)(i), field) for kind, i, field in named]
    sim.step(nstep=20)
    sim.reset([0])
    sim.step(np.array([False, True, True]), nstep=5)
    for copy, steps in enumerate((0, 25, 25)):
        model = mujoco.MjModel.from_xml_path(path)
        if copy == 2:
            model.body_mass, model.opt.gravity = model.body_mass * 2, model.opt.gravity / 3
            mujoco.mj_setConst(model, mujoco.MjData(model))
        (data := mujoco.MjData(model)).ctrl = controls[copy] if steps else 0
        mujoco.mj_step(model, data, steps) if steps else mujoco.mj_forward(model, data)
        np.testing.assert_array_equal(sim.qpos[copy], data.qpos)
        np.testing.assert_array_equal(positions[copy], data.xpos)
        for view, (kind, i, field) in zip(views, named, strict=True):
            np.testing.assert_array_equal(view[copy], getattr(getattr(data, kind)(i), field))
    with pytest.raises(distill.InputError, match="needs MuJoCo 4"):
        sim.no_such_method()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "how"), [("quadruped", "in a plain loop"), ("Reacher-v5", "through Gymnasium")]
)
def test_a_run_says_that_it_is_slower_and_gives_the_same_returns(env, how):
    words = ["student", "--teacher", f"pretrained:{env}", "--steps", "1", "--no-robust", "--json"]
    command = [sys.executable, "-c", WITHOUT, *words, "--set", "eval.episodes=2"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert f"is stepped {how}" in " ".join(done.stderr.split())
    found = json.loads(done.stdout)
    expected = distill.evaluate(f"pretrained:{env}", episodes=2, seed=found["eval_seed"])
    assert found["teacher_return_mean"] == pytest.approx(expected.return_mean, rel=1e-6)
