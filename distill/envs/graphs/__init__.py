"""Environments in which a policy builds a graph. Their libraries load only when one is made."""

import gymnasium

MOLECULES, GRAPHS = "Molecules-v0", "Graphs-v0"

gymnasium.register(MOLECULES, f"{__name__}.molecules:Molecules")
gymnasium.register(GRAPHS, f"{__name__}.plain:PlainGraphs")
