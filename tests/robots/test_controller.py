"""A controller on hand-made readings, with no simulator."""

from types import SimpleNamespace

import numpy as np

from distill.maths.history import push_frame
from distill.robots.controller import JointControl, observation_of
from distill.robots.schema import History, TermTable
from distill.robots.terms import TermContext

CONTEXT = TermContext(model=None, sensors=[], joints=("hip", "knee"), dt=0.25, user_term=None)


def test_terms_are_scaled_clipped_and_stacked_oldest_first():
    entries = [
        TermTable("joint_positions", scale=[2, 10], clip=5, history=2),
        TermTable("clock", hz=1),
    ]
    observation = observation_of(entries, History(), CONTEXT)
    frames, seen = np.zeros((1, observation.layout.depth, 4)), []
    for step, angles in enumerate([[1, 0.1], [2, 0.7]]):
        robot = SimpleNamespace(joint_positions=np.array([angles]), elapsed=np.array([step]))
        push_frame(frames, observation.frame(robot), is_first=np.array([step == 0]))
        seen.append(observation.layout.observations(frames)[0])
    np.testing.assert_allclose(seen, [[2, 1, 2, 1, 0, 1], [2, 1, 4, 5, 1, 0]], atol=1e-12)
    assert observation.names[1:3] == ["joint_positions.t-1.knee", "joint_positions.t.hip"]
    assert observation.is_measured.tolist() == [True, True, False, False]


def test_an_action_is_limited_before_it_becomes_a_target_and_a_torque():
    joint = JointControl(
        ["hip"], 0.5, False, lower=-1, upper=2, scale=0.25, offset=0.5, kp=20.0, kd=0.5
    )
    target = joint.targets(joint.limited(np.array([3.0])))
    assert target == 1 and joint.torques(target, angles=0.75, rates=2.0) == 4
