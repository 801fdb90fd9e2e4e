"""Likely causes, for a policy whose sizes or names differ from those of a task's named elements."""

from gymnasium import Space

from distill.envs.spaces import flat_size
from distill.errors import counted
from distill.names import names_of, terms

_ATARI_SCREEN = (210, 160, 3)


def observation_hint(space: Space, taken: int) -> str:
    """Sentences on a policy that takes `taken` numbers; none if the elements have no names."""
    if space.shape == _ATARI_SCREEN and taken % 84**2 == 0:
        wrapper = f'{{name="AtariWrapper", frames={taken // 84**2}}}'
        return f"For Stable-Baselines3's Atari frames, add: --set 'env_wrappers=[{wrapper}]'"
    frames = taken / flat_size(space)
    if len(space.shape or ()) == 3 and frames > 1 and frames.is_integer():
        stack = f'name="FrameStackObservation", stack_size={frames:.0f}, padding_type="zero"'
        return f"If it was trained behind VecFrameStack, add: --set 'env_wrappers=[{{{stack}}}]'"
    widths = {term: len(span) for term, span in terms(names_of(space)).items()}
    if not widths:
        return ""
    total, listed = sum(widths.values()), ", ".join(f"{term} {n}" for term, n in widths.items())
    alike = [term for term, n in widths.items() if n == total - taken]
    if total > taken and alike:
        cause = f"a term that the policy does not take, such as {' or '.join(alike)}"
    elif taken % total == 0 and taken > total:
        cause = f"the policy takes {taken // total} frames; set `history` on each term"
    elif taken > total:
        cause = f"a missing term or history, of {counted(taken - total, 'number')}"
    else:
        cause = f"terms or a history that the policy does not take, of {total - taken} numbers"
    return f"Its terms have the widths {listed}. Likely: {cause}."


def action_hint(space: Space) -> str:
    names = names_of(space)
    return (
        f"Its {flat_size(space)} actions are for {', '.join(names)}. Check the joints."
        if names
        else ""
    )


def first_difference(trained: Space, given: Space) -> str | None:
    """Where two spaces that both have names first differ."""
    pairs = enumerate(zip(names_of(trained), names_of(given), strict=False))
    return next((f"element {i} was {a}, and is {b} here" for i, (a, b) in pairs if a != b), None)


def has_reordered_names(trained: Space, given: Space) -> bool:
    """Whether a name that both spaces have is at another index in each."""
    places = {name: index for index, name in enumerate(names_of(trained))}
    return any(places.get(name, index) != index for index, name in enumerate(names_of(given)))


def is_renaming(trained: Space, given: Space) -> bool:
    """Whether the terms are the same, and only their elements, such as joints, have new names."""
    same_terms = terms(names_of(trained)) == terms(names_of(given))
    return same_terms and not has_reordered_names(trained, given)
