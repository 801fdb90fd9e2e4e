"""Writing graphs to files: those finished in training, and those that `generate` samples."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from distill.arrays import Floats, Tree
from distill.files import MIB, csv_text, read_text, replacing, write_text, writing
from distill.methods.gcpn.envs.building import GraphBuilding
from distill.runs.folder import Run

_DRAWN = 16


class FinishedGraphs:
    """The run's CSV of finished graphs. Rows after `steps`, the run's checkpoint, are dropped."""

    def __init__(self, env: GraphBuilding, run: Run, steps: int) -> None:
        self.env, self.path = env, run.path / f"{env.noun}.csv"
        lines = read_text(self.path, 8192 * MIB).split("\n")[1:-1] if self.path.exists() else []
        counts = [line.partition(",")[0] for line in lines]
        kept = (
            line + "\n"
            for line, count in zip(lines, counts, strict=True)
            if count.isdecimal() and int(count) <= steps
        )
        write_text(self.path, csv_text([("steps", env.notation, env.goal.name)]) + "".join(kept))

    def append(self, steps: int, observations: Iterable[Floats]) -> None:
        env, natives = self.env, (self.env.native(self.env.graph_of(o)) for o in observations)
        rows = csv_text((steps, env.text(each), f"{env.measure(each):.6g}") for each in natives)
        with writing(self.path), self.path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(rows)


def write_samples(env: GraphBuilding, finals: Floats, path: Path, picture: Path | None) -> Tree:
    """Write the graphs in `finals` as a CSV, draw the best, and return their statistics."""
    natives, goal = [env.native(env.graph_of(flat)) for flat in finals], env.goal
    texts, values = list(map(env.text, natives)), list(map(env.measure, natives))
    rows = ((text, f"{value:.6g}") for text, value in zip(texts, values, strict=True))
    write_text(path, csv_text([(env.notation, goal.name), *rows]))
    distinct = {env.identity(each): number for number, each in enumerate(natives)}
    best = sorted(distinct.values(), key=lambda n: -goal.reward_for(values[n]))[:_DRAWN]
    if picture is not None:
        with replacing(picture) as partial, partial.open("wb") as file:
            captions = [f"{goal.name} {values[number]:.3f}" for number in best]
            env.draw([natives[number] for number in best], captions, file)
    return {
        "count": len(natives),
        "distinct": len(distinct),
        "property": goal.name,
        "mean": float(np.mean(values)),
        "best": [{env.notation: texts[n], goal.name: values[n]} for n in best[:3]],
    }
