"""Playing episodes, the score, disturbances and the diagnosis."""
