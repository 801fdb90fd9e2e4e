"""The orders in which simulators and makers number a robot's joints."""

from typing import Any

import mujoco
import numpy as np

from distill.robots.task_file import RobotFile

_SAME_PLACE = 0.02  # metres, between a joint's mirror image and its twin


def usual_orders(file: RobotFile) -> dict[tuple[str, ...], str]:
    """Each distinct order of the policy's joints, with its description."""
    model, joints = file.model, file.joints
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    places = (data.xanchor[joints.ids] - data.xpos[file.base_body]) @ data.xmat[
        file.base_body
    ].reshape(3, 3)
    chains = [_bodies_down_to(model, joint) for joint in joints.ids]
    depths = joint_depths(file)
    alphabetical = [[model.body(body).name for body in chain] for chain in chains]
    numbers = range(len(chains))
    limb_places = [places[_first_in_limb(chains, depths, i)].round(2) for i in numbers]
    by_side = [
        (-np.sign(y), -x, id_) for (x, y, _), id_ in zip(limb_places, joints.ids, strict=True)
    ]
    ranks: dict[str, Any] = {
        "the order of the model's actuators": joints.actuators,
        "the order of the model's tree": joints.ids,
        "breadth-first order, as in Isaac Lab": list(zip(depths, joints.ids, strict=True)),
        "alphabetical order of limbs, as in Isaac Gym": alphabetical,
        "breadth-first and alphabetical order": list(zip(depths, alphabetical, strict=True)),
        "alphabetical order": joints.names,
        "the order of all left limbs, then all right ones": by_side,
    }
    orders = {words: sorted(numbers, key=rank.__getitem__) for words, rank in ranks.items()}
    twins = _twins(places, depths)
    if twins:
        orders |= {
            f"{words}, with left and right swapped": [twins[i] for i in order]
            for words, order in orders.items()
        }
    is_wheel = ~model.jnt_limited[joints.ids].astype(bool)
    orders |= {
        f"{words}, with the wheels last": sorted(order, key=is_wheel.__getitem__)
        for words, order in orders.items()
    }
    distinct: dict[tuple[str, ...], str] = {}
    for words, order in orders.items():
        distinct.setdefault(tuple(joints.names[i] for i in order), words)
    return distinct


def joint_depths(file: RobotFile) -> list[int]:
    """For each joint, how many lie between the base and the body that it moves, with itself."""
    chains = (_bodies_down_to(file.model, joint) for joint in file.joints.ids)
    return [int(file.model.body_dofnum[chain[1:]].sum()) for chain in chains]


def _bodies_down_to(model: Any, joint: int) -> list[int]:
    """From the base to the body that the joint moves."""
    chain = [int(model.jnt_bodyid[joint])]
    while model.body_parentid[chain[0]]:
        chain.insert(0, int(model.body_parentid[chain[0]]))
    return chain


def _first_in_limb(chains: list[list[int]], depths: list[int], joint: int) -> int:
    above = [i for i, chain in enumerate(chains) if chain[-1] in chains[joint]]
    return min(above, key=depths.__getitem__)


def _twins(places: Any, depths: list[int]) -> list[int] | None:
    """Each joint's mirror image, or None if the robot is not symmetric."""
    distances = np.linalg.norm(places[:, None] * [1, -1, 1] - places, axis=2)
    distances[np.not_equal.outer(depths, depths)] = np.inf
    twins: list[int] = distances.argmin(1).tolist()
    is_symmetric = distances.min(1).max() < _SAME_PLACE and len(set(twins)) == len(twins)
    return twins if is_symmetric else None
