"""Molecules with the defaults, and the expert term alone on plain graphs: seed 1."""

import csv
from pathlib import Path

import networkx
import numpy as np
from rdkit import Chem
from rdkit.Chem import QED

from benchmarks.common import header, job, row, selected, sets

GCPN = ["train-teacher", "--algo", "gcpn", "--seed", 1]
UNTRAINED = ["--steps", 1, *sets("optim.lr=1e-12")]


def samples(run, notation):
    job("generate", run.summary["run"], "--count", 500, "--out", "samples.csv")
    with Path("samples.csv").open() as file:
        return [line[notation] for line in csv.DictReader(file)]


def molecules():
    header("Policy", "Seconds, whole process", "Valid", "Distinct", "Mean QED", "Top 3")
    teacher = job(*GCPN)
    student = job("student", "--teacher", teacher.summary["run"], "--seed", 1)
    runs = {"untrained": job(*GCPN, *UNTRAINED), "trained": teacher, "its student": student}
    for name, run in runs.items():
        valid = list(filter(None, map(Chem.MolFromSmiles, samples(run, "smiles"))))
        distinct = {Chem.MolToSmiles(molecule): QED.qed(molecule) for molecule in valid}
        best = ", ".join(f"{value:.3f}" for value in sorted(distinct.values())[:-4:-1])
        shares = (f"{len(each) / 500:.0%}" for each in (valid, distinct))
        name = f"{name} ({run.summary['parameters']:,} parameters)"
        row(name, f"{run.seconds:.0f}", *shares, f"{np.mean(list(map(QED.qed, valid))):.3f}", best)


def degrees(graphs):
    counts = np.bincount(
        [min(degree, 6) for graph in graphs for _, degree in graph.degree], minlength=7
    )
    return counts / counts.sum()


def plain_graphs():
    data = [networkx.barabasi_albert_graph(10 + seed % 10, 2, seed) for seed in range(300)]
    Path("graphs.g6").write_bytes(b"".join(map(networkx.to_graph6_bytes, data)))
    expert = [*GCPN, "--demos", "graphs.g6", *sets("gcpn.ppo_weight=0")]
    found = {"data set": degrees(data)}
    for name, flags in (("untrained", UNTRAINED), ("expert term alone", ["--steps", "40k"])):
        texts = samples(job(*expert, *flags), "graph6")
        found[name] = degrees(networkx.from_graph6_bytes(text.encode()) for text in texts)
    header("Share of nodes with degree", *map(str, range(6)), "6+", "Total variation from the data")
    for name, shares in found.items():
        row(
            name,
            *(f"{share:.2f}" for share in shares),
            f"{abs(shares - found['data set']).sum() / 2:.3f}",
        )


def main():
    for part in filter(lambda part: selected(part.__name__), (molecules, plain_graphs)):
        part()
        print()
