"""Fitting a policy whose file gives only sizes to an environment's spaces."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import permutations
from typing import TypeVar

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict

from distill.arrays import Array, Floats
from distill.envs.spaces import actor_group, flat_size, outline
from distill.errors import InputError
from distill.names import named, names_of
from distill.policies.actions import Actions, BoxActions
from distill.policies.assumptions import Assumptions
from distill.policies.view import describe_view, parse_view

# The keys of --assume that take effect when the policy meets an environment.
OBSERVES, ACTIONS, ORDER = "observes", "actions", "order"
CLIP_ACTIONS = "clip_actions"
RAW, NORMALIZED = "raw", "normalized"
_MOST_ORDERED = 4  # parts of an observation, whose 24 orders can all be played

T = TypeVar("T")


def ask_about_actions(assumptions: Assumptions) -> None:
    """Accept --assume actions=…, for a policy whose file does not give its outputs' units."""
    assumptions.default(ACTIONS, RAW, (RAW, NORMALIZED))


def are_normalized(assumptions: Assumptions) -> bool:
    """Whether the policy's outputs from −1 to 1 are to span the action box."""
    return assumptions.known.get(ACTIONS) == NORMALIZED


def centred_on(outputs: Array, actions: Actions, assumptions: Assumptions) -> Floats:
    """A narrow distribution around each output of a policy that gives only actions."""
    if isinstance(actions, BoxActions) and are_normalized(assumptions):
        outputs = actions.offset + actions.scale * outputs.reshape(len(outputs), -1)
    return actions.centred_on(outputs)


def view_in(space: Space, size: int, assumptions: Assumptions) -> tuple[int, ...] | None:
    """The elements of `space` that are a policy's `size` inputs, in order; None if none fit."""
    stated, total = assumptions.known.get(OBSERVES), flat_size(space)
    if stated and OBSERVES in assumptions.given:
        view = parse_view(stated, space, f"--assume {OBSERVES}") or ()
        if len(view) != size:
            raise InputError(
                f"--assume {OBSERVES}={stated} names {len(view)} numbers, "
                f"but the policy takes {size}."
            )
        return view
    if stated:
        with suppress(InputError):  # the environment may name its keys otherwise, or have none
            view = parse_view(stated, space) or ()
            if len(view) == size:
                return view
    has_keys = _leaves(space) > 1 or (bool(stated) and isinstance(space, Dict))
    group = actor_group(space)
    if total != size and group and not stated:
        view = parse_view(group, space) or ()
        if len(view) == size:
            reason = f"the policy's file does not name its inputs, so the group {group} is taken."
            assumptions.note(OBSERVES, group, reason)
            return view
    if total != size:
        if has_keys and total > size:
            raise InputError(
                f"the policy observes Box({size}){f', from {stated}' if stated else ''}, but the "
                f"environment has {outline(space)}. "
                f"Name the keys that it takes, in its order, with --assume {OBSERVES}=KEY,KEY; "
                "or check --env."
            )
        return None
    view = tuple(range(size))
    if has_keys:
        says = f"names the inputs {stated}" if stated else "gives no order for its inputs"
        keys = describe_view(view, space)
        assumptions.guess(
            OBSERVES,
            ",".join(keys),
            f"the policy's file {says}, and the environment has {outline(space)}. "
            "The keys are joined in alphabetical order.",
            others=map(",".join, orders_of(keys)),
        )
    return view


def orders_of(parts: Sequence[T]) -> list[tuple[T, ...]]:
    """Every order of an observation's parts; none if there are too many to play."""
    return list(permutations(parts)) if len(parts) <= _MOST_ORDERED else []


def clip_limit(assumptions: Assumptions) -> float:
    """The bound to which the policy's trainer clipped its outputs, whatever the environment."""
    return float(assumptions.known.get(CLIP_ACTIONS) or np.inf)


def actions_within(
    actions: BoxActions, space: Box, assumptions: Assumptions, clips: bool
) -> BoxActions:
    """The policy's actions in the environment's box, narrowed to its own box if it `clips`."""
    own = (side.ravel().astype(float) for side in (actions.space.low, actions.space.high))
    low, high = own if clips else np.full((2, space.low.size), [[-np.inf], [np.inf]])
    offset, scale = actions.offset, actions.scale
    if are_normalized(assumptions):
        span = BoxActions.spanning(space)
        low, high = (span.offset + span.scale * each for each in (low, high))
        offset, scale = span.offset + span.scale * offset, span.scale * scale
    if space.dtype.kind != "f":
        low, high = np.ceil(low), np.floor(high)
    low, high = low.reshape(space.shape), high.reshape(space.shape)
    if (low > space.high).any() or (high < space.low).any():
        raise InputError(
            f"the policy acts in {actions.space}, which lies outside the environment's {space}. "
            "Check --env."
        )
    low = np.where(low > space.low, low, space.low).astype(space.dtype)
    high = np.where(high < space.high, high, space.high).astype(space.dtype)
    box = named(Box(low, high, dtype=space.dtype.type), names_of(space))
    return BoxActions(box, offset, scale, actions.squash)


def _leaves(space: Space) -> int:
    return sum(map(_leaves, space.spaces.values())) if isinstance(space, Dict) else 1
