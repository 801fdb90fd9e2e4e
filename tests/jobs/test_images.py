"""Students that see pixels."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation

import distill
from distill.envs.source import EnvSource
from distill.envs.traits import traits_of
from distill.policies.images import Image
from distill.training import buffer
from distill.training.frames import FrameStore
from tests.helpers import ROOT, assert_same_run, crash_at
from tests.pictures import Blink, BlinkWithState, knows_the_direction

SERIAL = {"rollout.backend": "serial", "eval.episodes": 20}
student = partial(
    distill.train_student, knows_the_direction, BlinkWithState, observe="pixels", threads=1
)


@pytest.mark.parametrize(
    ("image", "arranged"),
    [
        (Image(1, (4, 3, 5), False, (1,)), lambda stack: stack[..., 0]),
        (Image(1, (4, 3, 5), True, (1,)), lambda stack: stack[..., 0].transpose(1, 2, 0)),
        (Image(1, (12, 3, 5), True, (1,), frames=4), lambda stack: stack),
    ],
    ids=["frames first", "frames last", "in colour"],
)
def test_stacked_frames_are_stored_once_as_bytes(image, arranged):
    frames = np.random.default_rng(0).integers(256, size=(23, 3, 5, 3))
    rows = np.float32([[t + 0.5, *arranged(frames[t : t + 4]).flat, -1.5] for t in range(20)])
    store, restored = FrameStore(image, is_bytes=True), FrameStore(image, is_bytes=True)
    packed = np.vstack([store.packed(rows[:7]), store.packed(rows[7:])])
    assert store.nbytes == 23 * arranged(frames[:1]).size
    store.keep_only(packed[10:])
    assert store.nbytes == 13 * arranged(frames[:1]).size
    restored.restore(store.snapshot())
    packed[:5] = restored.packed(rows[:5])
    kept = [*range(5), *range(10, 20)]
    np.testing.assert_array_equal(restored.unpacked(packed[kept]), rows[kept])


@pytest.mark.slow
def test_by_default_a_student_stacks_frames_and_so_sees_motion():
    run = student(steps=5000, settings=SERIAL | {"policy.strides": [1, 1, 2]})
    policy = distill.load_policy(run)
    assert run.summary["score"] > 0.9 and run.settings.policy.history == 3
    mean_frame = policy.network.normaliser.mean.numpy()[-64:].reshape(8, 8)
    assert 0 <= (mean_frame - Blink.BACKGROUND).min() <= (mean_frame - Blink.BACKGROUND).max() < 9
    for name in ("p.h", "p.onnx", "p.pt"):
        exported = distill.export_policy(
            run, name, env=BlinkWithState, teacher=knows_the_direction, min_score=0.9,
            settings=SERIAL,
        )  # fmt: skip
        assert exported["return_mean"] == run.summary["return_mean"]


def test_a_stack_from_the_environment_is_not_stacked_again():
    env = partial(FrameStackObservation, stack_size=2)
    settings = SERIAL | {"eval.check_teacher": False, "rollout.envs": 2, "eval.episodes": 1}
    run = distill.train_student(
        lambda _: 0, lambda: env(Blink()), steps=1, threads=1, settings=settings
    )
    assert run.settings.policy.history == 0 and run.settings.optim.minibatch == 64


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["none", "gru"])
def test_a_buffer_that_has_reached_its_bytes_resumes_exactly(memory, monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setattr(buffer, "MOST_BYTES", 40 * 64)
    settings = SERIAL | {"rollout.envs": 2, "log.checkpoint_seconds": 0, "optim.sequence": 4}
    train = partial(student, steps=6 * 64, memory=memory, settings=settings | {"optim.epochs": 2})
    whole = train(out="whole")
    assert "The buffer keeps the newest" in caplog.text
    frames = whole.load_checkpoint()["loop"]["parts"]["buffer"]["frames"]
    assert 10 < len(frames["numbers"]) < 60
    with pytest.raises(ZeroDivisionError):
        train(out="broken", callback=crash_at(3))
    resumed = distill.resume("broken", teacher=knows_the_direction, env=BlinkWithState)
    assert_same_run(whole, resumed)


def test_a_teacher_of_the_state_finds_it_beside_a_picture():
    camera = EnvSource.of(f"{ROOT}/examples/pendulum_camera.py:make")
    teacher = distill.load_policy("pretrained:Pendulum-v1")
    seen = camera.make().reset(seed=3)[0]
    due = teacher.predict(gymnasium.make("Pendulum-v1").reset(seed=3)[0])[0]
    np.testing.assert_array_equal(teacher.fitted_to(traits_of(camera)).predict(seen)[0], due)


def test_convolutions_are_sized_by_the_settings():
    sizes = {"policy.channels": [3, 2], "policy.kernels": [4, 2], "policy.strides": [2, 1]}
    settings = SERIAL | sizes | {"policy.history": 0, "rollout.envs": 2}
    run = student(steps=1, hidden=[], settings=settings)
    # The maps are 3×3 and 2×2.
    assert run.summary["parameters"] == 3 * (16 + 1) + 2 * (3 * 4 + 1) + 2 * (2 * 4 + 1)
    with pytest.raises(distill.InputError, match="one for each convolution"):
        student(settings=settings | {"policy.kernels": [4]})
