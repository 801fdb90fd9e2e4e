"""What a search's summary says of its winner's inputs, and of the sizes below it."""

from distill.arrays import Tree
from distill.policies.network_policy import NetworkPolicy
from distill.runs.shapes import Ending
from distill.search.designs import Designs
from distill.search.history import History


def inputs_json(designs: Designs, winner: NetworkPolicy) -> Tree:
    """Each pair is what the winner uses, and what it was offered."""
    views, view = designs.views, designs.of(winner).view
    return {
        "observes": ",".join(winner.view_words or ()) or None,
        "unused_sensors": views.unused_sensors(view),
        "frames": (views.frames(view), views.frames(views.widest)),
        "history": (view.history, views.widest.history),
    }


def smaller_sizes_json(designs: Designs, history: History, winner: int, ending: Ending) -> Tree:
    """The parameter counts below the winner's that no candidate had, and those that may yet pass.

    They are of networks with the winner's inputs and proportions.
    """
    design, tried = designs.of(history.policies[winner]), history.candidates
    counts, size = list[int](), designs.size(design)
    smaller = designs.scaled_down(design, size - 1)
    while smaller is not None:
        counts.insert(0, designs.parameters(smaller))
        smaller = designs.scaled_down(design, designs.size(smaller) - 1)
    below = [each for each in tried if each.parameters < tried[winner].parameters]
    missed = max((each.parameters for each in below if not each.passes), default=0)
    undecided = {count for count in counts if count > missed}
    undecided |= {each.parameters for each in below if each.passes}
    return {
        "untried": sorted({*counts} - {each.parameters for each in below}),
        "undecided": [] if ending == "sizes" else sorted(undecided),
    }
