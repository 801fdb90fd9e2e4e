"""Graph building, its policy, its expert, and `generate`."""

import csv
from pathlib import Path

import gymnasium
import networkx
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from rdkit import Chem
from rdkit.Chem import QED

import distill
from distill.commands.generate import generate
from distill.envs.spaces import flatten
from distill.methods.gcpn.envs.molecules import Molecules, logp_terms
from distill.methods.gcpn.expert import Expert
from distill.methods.gcpn.policy import GraphPolicy
from distill.methods.gcpn.reference import read_graphs
from distill.policies.actions import actions_for
from distill.settings.schema import PolicySettings
from tests.constructed import prepared
from tests.helpers import assert_same_run, crash_at

SMILES = ["CCO", "c1ccccc1O", "CC(=O)Nc1ccc(O)cc1", "C1CC2CC1CC2C#N", "ClCCS(=O)(=O)N"]
TINY = {
    "policy.hidden": "16,16",
    "gcpn.hidden": "8",
    "rollout.envs": 16,
    "rollout.steps": 16,
    "eval.episodes": 40,
    "env_kwargs.max_nodes": 12,
}


@pytest.fixture
def demos():
    Path("some.smi").write_text("\n".join(SMILES))
    return "some.smi"


def rows_of(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def test_a_molecule_is_built_edge_by_edge_and_a_broken_valence_is_refused():
    check_env(gymnasium.make("Molecules-v0").unwrapped, skip_render_check=True)
    env = Molecules(max_nodes=5, atoms="C,O,F")
    env.reset()
    carbon, oxygen, fluorine = 5, 6, 7
    script = [
        ((0, oxygen, 1, 0), 1),  # C=O
        ((1, carbon, 0, 0), -1),  # the oxygen is full
        ((0, fluorine, 1, 0), -1),  # C=F
        ((0, 1, 0, 0), -1),  # already joined
        ((3, carbon, 0, 0), -1),  # no such node
        ((0, 0, 0, 0), -1),
        ((0, carbon, 0, 0), 1),
        ((2, carbon, 0, 0), 1),
        ((3, 0, 0, 0), 1),  # a ring
        ((2, fluorine, 0, 0), 1),
        ((3, fluorine, 0, 0), -1),  # no room
    ]
    assert [env.step(action)[1] for action, _ in script] == [0.1 * sign for _, sign in script]
    _, reward, terminated, *_ = env.step((3, carbon, 0, 1))
    assert terminated and reward == pytest.approx(5 * QED.qed(Chem.MolFromSmiles("O=C1C(F)C1")))


def test_whatever_is_built_is_a_molecule_that_rdkit_reads_back():
    env, rng = (
        Molecules("weight", max_nodes=14, atoms="C,N,O,S,P,Cl,B,Si"),
        np.random.default_rng(0),
    )
    for _ in range(150):
        observation = env.reset()[0]
        for _ in range(40):
            count = np.count_nonzero(observation["nodes"])
            second = (
                rng.integers(count)
                if rng.random() < 0.5
                else 14 + rng.choice([0, 0, 1, 1, *range(8)])
            )
            observation = env.step((rng.integers(count), second, rng.choice([0, 0, 1, 1, 2]), 0))[0]
        graph = env.graph_of(flatten(env.observation_space, observation)[0])
        assert Chem.MolFromSmiles(env.text(env.native(graph))).GetNumHeavyAtoms() == len(
            graph.nodes
        )


@pytest.mark.parametrize(
    ("goal", "reward_for"),
    [
        ("weight:40:50", 1),
        ("weight:146.069:200", 0),
        ("logp:-9:-2.0014", 0),
        (lambda m: m.GetNumAtoms(), 3),
    ],
)
def test_a_property_may_be_a_range_or_a_function(goal, reward_for):
    env = Molecules(goal)
    assert env.goal.reward_for(env.measure(Chem.MolFromSmiles("CCO"))) == pytest.approx(
        reward_for, abs=1e-4
    )


@pytest.mark.slow
def test_zinc_is_read_and_its_published_scores_are_ours(shared):
    path = shared / "molecules/zinc800.smi"
    graphs, unusable = read_graphs(path, Molecules())
    assert len(graphs) > 700 and len(graphs) + sum(unusable.values()) == 800
    lines = [line.split() for line in path.read_text().splitlines()]
    gaps = np.array(
        [float(score) - sum(logp_terms(Chem.MolFromSmiles(text))) for text, score in lines]
    )
    # The rest take the largest ring from an arbitrary cycle basis, and not from the smallest rings.
    assert (abs(gaps) < 1e-6).mean() > 0.94


def test_molecules_that_cannot_be_used_are_counted(cli):
    lines = [
        "Id;SMILES",
        "1;CC[NH3+]",
        "",
        '2;"C(C)O"',
        "3;C1CC",
        "4;CC[Hg]",
        "5;CC.CC",
        "6;C[N+](C)(C)C",
        "7;" + "C" * 50,
    ]
    Path("a.csv").write_text("\r\n".join(lines), "utf-8-sig")
    graphs, unusable = read_graphs(Path("a.csv"), env := Molecules())
    assert [env.text(env.native(graph)) for graph in graphs] == ["CCN", "CCO"]
    assert len(unusable) == sum(unusable.values()) == 5
    Path("b.smi").write_text("not chemistry")
    cli("train-teacher", "--algo", "gcpn", "--demos", "b.smi").refused(
        "no usable molecules", "1 unreadable"
    )
    cli("train-teacher", "--algo", "gcpn", "--env", "Graphs-v0").refused("nothing to learn from")
    cli("train-teacher", "--algo", "gcpn", "--env", "Hopper-v5").refused("Molecules-v0")
    cli("train-teacher", "--algo", "gcpn", "--set", "env_kwargs.property=qde").refused(
        "Did you mean qed"
    )


def test_an_experts_step_extends_a_connected_part_of_its_graph_or_stops_at_the_whole():
    env = Molecules()
    whole = env.parse(SMILES[3])
    graphs, actions = Expert([whole], env, np.random.default_rng(0)).steps(500)
    for flat, action in zip(graphs, actions, strict=True):
        edges, nodes = flat[:-38].reshape(38, 38).astype(int), flat[-38:].astype(int)
        env.restore({"edges": edges, "nodes": nodes, "steps": 0})
        observation, reward, *_ = env.step(action)
        part = env.native(env.checked(env.graph_of(flatten(env.observation_space, observation)[0])))
        assert reward > 0 and env.native(whole).HasSubstructMatch(part)
        assert not action[3] or env.text(part) == Chem.CanonSmiles(SMILES[3])
    assert actions[:, 3].mean() == pytest.approx(1 / 11, abs=0.03)  # ten edges, then stop


def test_the_curriculum_feeds_ever_larger_graphs():
    env = Molecules()
    expert = Expert(
        [env.parse("C" * size) for size in range(7, 1, -1)], env, np.random.default_rng(0)
    )
    for level, largest in ((0, 2), (2, 4), (99, 7)):
        expert.set_level(level, 6)
        assert (
            expert.finished_graphs(99)[:, -38:].sum(1).max()
            == largest
            == expert.steps(200)[0][:, -38:].sum(1).max()
        )


def test_the_policy_masks_impossible_nodes_and_ignores_their_order_and_the_batch():
    env, rng = Molecules(max_nodes=12), np.random.default_rng(0)
    policy = GraphPolicy.untrained(
        env.observation_space,
        actions_for(env.action_space),
        None,
        PolicySettings(hidden=(8, 8)),
        rng,
    )
    policy.network.flat_weights()[:] = torch.tensor(rng.normal(0, 0.4, policy.parameters))
    rows = np.array([env.flat(env.parse(text)) for text in ("CCO", "OCC", "C" * 12)] * 30)
    parameters = policy.forward(rows, policy.initial_state(90), rng)[0]
    first, second = np.exp(parameters[:, :12]), np.exp(parameters[:, 12:33])
    np.testing.assert_allclose(first[0, :3], first[1, 2::-1], rtol=1e-5)
    assert not first[0, 3:].any() and not second[2, 12:].any()
    for row, chosen in zip(second[::3], parameters[::3, -2], strict=True):
        assert np.flatnonzero(row[:12]).tolist() == {0: [2], 1: [], 2: [0]}[chosen]
    inputs = policy.conditioned(policy.features(rows, None)[0], parameters)
    np.testing.assert_allclose(
        policy.network.infer(inputs[:1]), parameters[:1], rtol=1e-4, atol=1e-5
    )
    np.testing.assert_array_equal(policy.choose(parameters, rng)[:, :2], parameters[:, -2:])


def test_the_gradient_is_a_fifth_of_ppos_and_a_twentieth_of_the_experts(demos):
    with prepared(
        "Molecules-v0", {"algo": "gcpn", "demos": demos, "gcpn.ppo_start": 0, "policy.hidden": [8]}
    ) as method:
        (update,) = next(method.epochs())
    picks = update.minibatches()[0]
    outputs = update.optimiser.network(torch.tensor(update.inputs[picks]))
    batch = {name: torch.tensor(field[picks]) for name, field in update.batch.items()}
    ppo = update.loss.ppo(outputs[:-32], {name: field[:-32] for name, field in batch.items()})[0]
    actions = batch["action"][-32:]
    parts = outputs[-32:, :-3].split([38, 47, 3, 2], 1)
    logs = torch.stack(
        [
            torch.distributions.Categorical(logits=p).log_prob(actions[:, i])
            for i, p in enumerate(parts)
        ]
    )
    expert = -(logs[3] + logs[:3].sum(0) * (1 - actions[:, 3])).mean()
    torch.testing.assert_close(update.loss(outputs, batch)[0], 0.2 * ppo + 0.05 * expert)


@pytest.mark.slow
@pytest.mark.parametrize("bonus", ["standard", "non_saturating", "wasserstein"])
def test_each_term_has_its_window_and_a_resumed_run_is_the_same(bonus, demos):
    chosen = TINY | {
        "gcpn.bonus": bonus,
        "gcpn.ppo_start": 6,
        "gcpn.expert_end": 7,
        "log.checkpoint_seconds": 0,
        "rollout.steps": 4,
        "optim.epochs": 1,
        "eval.episodes": 2,
    }
    options = {"algo": "gcpn", "demos": demos, "steps": 8 * 64, "settings": chosen}
    whole = distill.train_teacher(out="whole", **options)
    active = {
        name: np.flatnonzero(np.isfinite(column)).tolist() for name, column in whole.metrics.items()
    }
    assert active["loss_policy"] == [6, 7] and active["loss_expert"] == list(range(7))
    assert (
        active["loss_step_discriminator"] == list(range(1, 8))
        and whole.metrics["return_final_bonus"][-1]
    )
    # `return_mean` leaves out the episodes that have ended before others that began earlier.
    episodes = whole.load_checkpoint()["loop"]["parts"]["collector"]["episodes"]
    ended = [row[-2] for row in (*episodes["rows"], *episodes["waiting"])]
    by_terms = whole.metrics["return_validity"] + whole.metrics["return_property"]
    assert by_terms[-1] == pytest.approx(np.mean(ended), abs=1e-6)
    with pytest.raises(ZeroDivisionError):
        distill.train_teacher(out="broken", callback=crash_at(7), **options)
    assert_same_run(distill.resume("broken"), whole)
    written = rows_of("broken/molecules.csv")
    assert (
        written == rows_of("whole/molecules.csv") and len(written) == whole.metrics["episodes"][-1]
    )


@pytest.mark.slow
def test_molecules_improve_and_a_smaller_student_learns_them(demos, cli):
    Path("goal.py").write_text(
        "def nitrogens(m):\n    return sum(a.GetSymbol() == 'N' for a in m.GetAtoms()) / 12"
    )
    goal = {"env_kwargs.property": "goal.py:nitrogens"}
    run = distill.train_teacher(
        algo="gcpn",
        demos=demos,
        steps=10_000,
        out="run",
        settings=TINY | goal | {"gcpn.ppo_start": 2, "optim.lr": 1e-2},
    )
    cli("generate", "run", "--out", "a.csv").refused("--set", "goal.py:nitrogens")
    trusting = ["--set", "env_kwargs.property=goal.py:nitrogens"]
    facts = cli(
        "generate", "run", "--count", 60, "--out", "a.csv", "--draw", "a.png", *trusting, "--json"
    ).json
    counts = [row["smiles"].upper().count("N") / 12 for row in rows_of("a.csv")]
    assert (
        len(counts) == 60
        and facts["mean"] == pytest.approx(np.mean(counts))
        and facts["mean"] > 0.4
    )
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
    student = distill.train_student(
        run, steps=6000, hidden="8,8", settings=goal | {"rollout.envs": 16, "optim.lr": 0.02}
    )
    assert (
        student.summary["score"] >= 0.95
        and student.summary["parameters"] < run.summary["parameters"] / 2
    )
    for command in ("export", "record"):
        cli(
            command, student.path, "--out", "p.h" if command == "export" else "p.npz", *trusting
        ).refused("graph policy", "generate")
    cli("generate", "pretrained:Reacher-v5", "--out", "b.csv").refused("builds no graphs")


@pytest.mark.slow
def test_the_expert_term_alone_moves_degrees_to_the_data_sets():
    Path("stars.g6").write_bytes(
        b"".join(networkx.to_graph6_bytes(networkx.star_graph(n)) for n in (5, 6, 7))
    )
    shares = []
    for steps, lr in ((1, 1e-9), (5000, 1e-2)):
        run = distill.train_teacher(
            algo="gcpn",
            demos="stars.g6",
            steps=steps,
            settings=TINY | {"gcpn.ppo_weight": 0, "optim.lr": lr},
        )
        generate(run, "a.csv", draw="a.png")
        graphs = [networkx.from_graph6_bytes(row["graph6"].encode()) for row in rows_of("a.csv")]
        shares.append(np.mean([degree == 1 for graph in graphs for _, degree in graph.degree]))
    assert shares[0] < 0.4 and shares[1] == pytest.approx(18 / 21, abs=0.05)
