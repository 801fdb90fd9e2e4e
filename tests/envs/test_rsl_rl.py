import gc
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import distill
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.evaluation.play import play, random_player
from distill.evaluation.score import score
from distill.kernels.inference import fastest_forward
from distill.policies.actions import BoxActions
from distill.policies.architecture import Architecture
from distill.policies.network_policy import NetworkPolicy
from distill.search.episodes import with_enough_unpaired
from distill.settings.presets import simulator_preset
from distill.settings.resolve import resolve
from distill.settings.schema import ShrinkSettings, StudentSettings, TeacherSettings
from distill.training import placement
from distill.training.collector import Collector
from tests.constructed import baseline_of_returns
from tests.envs.stand_in import Drift, Groups, ResettingTimers, Timers
from tests.helpers import BRIEF, ROOT

DRIFT = f"{ROOT}/tests/envs/stand_in.py:Drift"
SHORT = {"policy.hidden": [8], "optim.epochs": 30, "rollout.steps": 16}


def envs_of(env, count=4):
    return make_envs(EnvSource.of(env), count)


def constant(value):
    return lambda observation: np.array([value], "f4")


def checkpoint(weights, groups=None):
    """A linear actor, as rsl_rl saves one."""
    actor = {"mlp.0.weight": torch.tensor([weights]), "mlp.0.bias": torch.zeros(1)}
    actor["distribution.std_param"] = torch.full((1,), 0.3)
    Path("logs/params").mkdir(parents=True, exist_ok=True)
    torch.save({"actor_state_dict": actor, "iter": 1, "infos": None}, "logs/model_1.pt")
    names = f"obs_groups: {{actor: [{groups}]}}\n" if groups else ""
    Path("logs/params/agent.yaml").write_text(f"actor: {{activation: elu}}\n{names}")
    return "logs/model_1.pt"


@pytest.mark.parametrize("kind", [Timers, ResettingTimers])
@pytest.mark.parametrize("time_outs", [True, False])
def test_each_copy_counts_as_many_whole_episodes_however_short_they_are(kind, time_outs):
    played = distill.evaluate(constant(2), kind(time_outs), episodes=8)
    assert played.lengths == [2, 3, 5, 10] * 2 and played.returns == [4, 6, 10, 20] * 2
    # The first eight to end would have had a mean length of 2.75.
    assert (played.return_mean, played.early_ends, played.cut_off) == (10, 6, 0)
    assert played.action_rate == 0 and not played.paired


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Timers, ResettingTimers])
def test_the_score_against_worked_values(kind, cli):
    """With a mean length of 5, the teacher gets 10 and doing nothing gets 0."""
    env, settings = kind(), {"eval.floor": "idle", "eval.episodes": 8}
    space = envs_of(env).observation_space
    box = BoxActions.unscaled(Box(-np.inf, np.inf, (1,)))
    student = NetworkPolicy(space, box, None, Architecture((), "tanh"))
    with torch.no_grad():
        student.network.linears[0].weight.zero_()
        student.network.linears[0].bias.fill_(1.5)
    options = {"teacher": constant(2), "min_score": 0.7, "settings": settings}
    found = distill.export_policy(student, "p.h", env, **options)
    assert (found["return_mean"], found["teacher_return_mean"]) == (7.5, 10)
    assert (found["idle_return_mean"], found["score"], found["paired"]) == (0, 0.75, False)


def test_memory_starts_afresh_with_the_episode_that_counts():
    def counting(seeds):
        steps = np.zeros((len(seeds), 1), "f4")

        def act(observations, starts):
            steps[starts] = 0
            steps[:] += 1
            return steps.copy()

        return act

    assert play(envs_of(Timers()), counting, 4, 0, 99).returns.tolist() == [3, 6, 15, 55]


def test_an_unpaired_interval_covers_the_true_score():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(100):  # the teacher fails one episode in 10, and the student one in 5
        student, teacher = (rng.normal(10, 1, 64) * (rng.random(64) > p) for p in (0.2, 0.1))
        low, high = score(student, teacher, rng.normal(0, 1, 64)).interval
        covered += low <= 8 / 9 <= high
    assert covered >= 95


@pytest.mark.parametrize("final_obs", [True, False])
@pytest.mark.parametrize("time_outs", [True, False])
def test_a_step_at_an_episodes_end(final_obs, time_outs):
    envs = envs_of(ResettingTimers(time_outs, final_obs))
    first = envs.reset(range(4))
    steps = [envs.step(np.ones((4, 1), "f4")) for _ in range(10)]
    np.testing.assert_equal(first, [[2, 0], [3, 0], [5, 0], [10, 0]])  # by sorted key; a copy
    assert steps[-1].truncated.tolist() == [False, False, False, True]
    assert steps[-1].terminated.tolist() == [True, False, True, not time_outs]
    assert steps[-1].observations[:, 1].tolist() == [0, 1, 0, 0]
    reached = [[2, 2], [3, 1], [5, 5], [10, 10]] if final_obs else [[2, 1], [3, 1], [5, 4], [10, 9]]
    np.testing.assert_equal(steps[-1].reached, reached)
    np.testing.assert_equal(steps[6].reached[3], [10, 7])  # and not an earlier step's final_obs


def test_a_wide_clip_is_a_bound_and_not_the_size_of_actions():
    assert envs_of(Timers()).action_space == Box(-np.inf, np.inf, (1,))
    assert (space := envs_of(Drift()).action_space) == Box(-100, 100, (1,))
    assert BoxActions.spanning(space).scale == 1
    assert random_player(space)(range(4000))(None, None).std() == pytest.approx(1, abs=0.05)


def test_training_restarts_after_an_evaluation_and_counts_only_whole_episodes():
    envs, rng = envs_of(env := Drift(wind=0), 32), np.random.default_rng(0)
    policy = distill.load_policy(checkpoint([-2.0], "actor"), env)
    collector = Collector(envs, policy, policy.forward, rng, 100, staggers=True)
    assert len(set(env.episode_length_buf.tolist())) > 10
    collector.collect(20, sample=False)
    assert collector.metrics()["length_mean"] == 20 and collector.episodes.count >= 8
    distill.evaluate(policy, env, episodes=4)
    rollout = collector.collect(2, sample=False)
    assert rollout.starts[0].all()
    moved = ~rollout.done[0]
    x = rollout.observations[:2, moved, 0]
    np.testing.assert_allclose(x[1], 0.6 * x[0], atol=1e-6)


def test_a_gymnasium_vector_object_is_shared_in_the_same_way():
    vector = gymnasium.make_vec("Pendulum-v1", 2, "sync")
    training, other = envs_of(vector), envs_of(vector)
    training.reset([0, 1])
    assert not training.was_used_elsewhere
    other.reset([0, 1])
    assert training.was_used_elsewhere


@pytest.mark.slow
def test_a_student_sees_its_teachers_groups_unless_it_is_told_otherwise(cli):
    teacher, env = checkpoint([-1.0, -3.0], "critic"), Drift()
    same = distill.train_student(teacher, env, steps=4096, settings=SHORT)
    assert same.settings.sensors.observe == "critic" and same.summary["score"] > 0.95
    settings = SHORT | {"policy.history": 1}
    run = distill.train_student(teacher, env, observe="actor", steps=8192, settings=settings)
    assert run.summary["score"] > 0.9 and run.summary["paired"] is False and not env.is_closed
    assert run.summary["episodes"] == 64 and run.settings.rollout.envs == 32
    metrics = run.metrics
    assert (metrics["copy_seconds"] > 0).all()
    assert (
        metrics["copy_seconds"] + metrics["simulator_seconds"] < metrics["collect_seconds"]
    ).all()
    student, x = distill.load_policy(run), np.array([0.5], "f4")
    whole = student.predict({"actor": x, "critic": np.ones(2)})[0]
    assert student.predict({"actor": x})[0] == whole < -1
    with pytest.raises(distill.InputError, match="structure"):
        student.predict({"critic": np.ones(2)})
    assert distill.resume(run, steps=9000, env=env).summary["steps"] > 9000


def test_a_file_that_names_no_group_takes_the_actors_and_says_so(caplog):
    caplog.set_level("INFO")
    assert distill.evaluate(checkpoint([-3.0]), Drift(wind=0)).return_mean > 17
    assert "the group actor is taken" in caplog.text


@pytest.mark.slow
def test_a_search_its_export_and_its_report_share_one_simulator(cli):
    teacher, built = checkpoint([-3.0], "actor"), Path("built")
    Path("sim.py").write_text(
        f"import runpy\nDrift = runpy.run_path({DRIFT.rpartition(':')[0]!r})['Drift']\n"
        "def make():\n    with open('built', 'a') as file: file.write('x')\n    return Drift(128)"
    )
    flags = ["--env", "sim.py:make", "--steps", 2048, "--hidden", 4, "--set", "shrink.efforts=1"]
    flags += ["--finetune", 2048]
    printed = cli("shrink", "--teacher", teacher, *flags, "--keep", 0.9, "--out", "s").out
    summary = distill.Run(Path("s")).summary
    assert summary["passed"] and summary["episodes"] == 256 and "unpaired" in printed
    exported = cli("export", "s", *flags[:2], "--out", "p.h", "--integer", "--json").json
    assert exported["score"] > 0.9 and (exported["inputs"], exported["paired"]) == (1, False)
    findings = distill.report("s", env="sim.py:make", settings=BRIEF)
    page = Path("s/report.html").read_text()
    assert findings["paired"] is False and "unpaired" in page and "same start" not in page
    assert built.read_text() == "x"


@pytest.mark.slow
def test_disturbances_and_fine_tuning():
    settings = SHORT | {"finetune.checks": 2}
    options = {"robust": True, "finetune": 2048, "steps": 4096, "settings": settings}
    summary = distill.train_student(checkpoint([-3.0], "actor"), Drift(), **options).summary
    assert [row["disturbance"] for row in summary["conditions"]][:2] == ["calm", "delay"]
    assert summary["score"] > 0.8 and summary["finetune"]["return_before"] > 13


@pytest.mark.slow
def test_a_teacher_learns_with_a_critic_that_sees_the_critics_group():
    from distill.storage import load_tree

    run = distill.train_teacher(Drift(), steps=24_000, hidden=[8], settings={"eval.every": 12_000})
    assert run.summary["return_mean"] > 13 and run.summary["parameters"] == 25
    assert distill.load_policy(run).view_words == ["actor"]
    critic = load_tree(run.path / "checkpoint.safetensors", "checkpoint")["loop"]["parts"]["critic"]
    wind, x = critic["statistics"]["variance"]
    assert wind == pytest.approx(0.5**2 / 3, 0.2) and x > 0


def test_a_factory_is_called_once_and_its_simulator_closed_with_it():
    def make(num_envs=8):
        return Drift(num_envs)

    before, source = Drift.built, EnvSource.of(make)
    counts = [make_envs(source, count).count for count in (1, 100, 3)]
    assert counts == [1, 8, 3] and Drift.built == before + 2  # the first took the offer of 1
    sized = EnvSource.of(make, {"env_kwargs": {"num_envs": 5}})
    assert make_envs(sized, 100).count == 5 and Drift.built == before + 3
    simulator = source.vec_env
    del make, source, sized
    gc.collect()
    assert simulator.is_closed


def test_presets_count_the_simulators_steps():
    kinds = TeacherSettings, StudentSettings, ShrinkSettings
    teacher, student, search = (simulator_preset(kind, {}, 4096, 1001) for kind in kinds)
    assert (teacher["steps"], teacher["optim.minibatch"]) == (500 * 24 * 4096, 3072)
    assert (student["steps"], student["optim.epochs"]) == (2000 * 4096, 2)
    assert (search["steps"], search["eval.episodes"]) == (500 * 4096, 1024)
    assert simulator_preset(ShrinkSettings, {}, 128, 1001)["eval.episodes"] == 256


@pytest.mark.parametrize("seconds", [(1, 2), (2, 1)])
def test_a_network_moves_to_the_device_only_if_that_is_faster(seconds, monkeypatch):
    """The CPU stands in for the device, with given times."""
    policy, times = distill.load_policy("pretrained:Pendulum-v1"), iter(seconds)
    monkeypatch.setattr(placement, "_seconds", lambda *_: next(times))
    policy.on_device = placement.copy_if_faster(policy.network, torch.device("cpu"), 64)
    assert (policy.on_device is not None) == (seconds[0] < seconds[1])
    x, state = np.ones((2, 3), "f4"), policy.initial_state(2)
    expected = policy.forward(x, state)[0]
    if policy.on_device:
        policy.network.flat_weights().zero_()
    np.testing.assert_allclose(fastest_forward(policy)(x, state)[0], expected, atol=1e-5)


def test_a_group_of_another_name_is_a_guess_even_if_it_is_the_only_one(caplog):
    env = changed(Drift, get_observations=lambda self: Groups(other=self.x))
    distill.evaluate(checkpoint([-3.0], "actor"), env, episodes=2)
    assert "names the inputs actor" in caplog.text and "observes=other" in caplog.text
    with pytest.raises(distill.InputError, match="from proprio, but"):
        distill.evaluate(checkpoint([-3.0], "proprio"), Drift(), episodes=2)


def test_a_group_that_is_not_finite_is_named():
    env = changed(Drift, get_observations=lambda self: Groups(a=self.x, b=self.x.abs() / 0))
    with pytest.raises(distill.RunError, match=r"inf as element b\[0\]"):
        distill.evaluate(constant(0), env, episodes=2)


@pytest.mark.slow
def test_returns_that_vary_get_the_episodes_that_a_perfect_student_needs(caplog):
    rng, settings = np.random.default_rng(0), resolve(ShrinkSettings, {"eval.episodes": 256})

    def returns(count):
        return rng.normal(40, 12, count)

    baseline = baseline_of_returns(returns(256), np.zeros(256))
    count = with_enough_unpaired(settings, baseline, 256, False).eval.episodes
    lows = [score(returns(count), returns(count), np.zeros(count)).interval[0] for _ in range(20)]
    assert count == 1024 and sum(low >= 0.95 for low in lows) >= 17 and not caplog.text
    assert with_enough_unpaired(settings, baseline, 256, True) is settings
    assert "eval.episodes=1024" in caplog.text


@pytest.mark.slow
def test_an_exports_unpaired_luck_is_no_warning(caplog):
    teacher, env = checkpoint([-1.0], "actor"), Drift()
    found = [distill.export_policy(teacher, "p.h", env, episodes=64) for _ in range(8)]
    assert max(each["policy_score"] - each["score"] for each in found) > 0.03
    assert "below the policy" not in caplog.text


def changed(kind, **attributes):
    return type("Changed", (kind,), attributes)()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "options", "words"),
    [
        (changed(Timers, get_observations=lambda _: (torch.zeros(4, 1), {})), {}, "rsl_rl 3 on"),
        (changed(Timers, get_observations=lambda _: Groups(a=torch.zeros(3))), {}, "4 rows"),
        (changed(Timers, step=lambda *_: (0,) * 5), {}, "groups, rewards, dones, extras"),
        (changed(Timers, clip_actions=0), {}, "clip_actions"),
        (changed(Timers, LENGTHS=(2, 3, 5, 10**9)), {}, "no reset"),
        (changed(object, num_envs=4, scene=0, device="cpu"), {}, "RslRlVecEnvWrapper"),
        (lambda num_envs: Drift(num_envs), {}, "env_kwargs.num_envs"),
        (Timers(), {"settings": {"randomize.mass": 0.1}}, "its own settings"),
        (Timers(), {"video": "a.mp4"}, "cannot be drawn"),
    ],
)
def test_refusals(env, options, words):
    with pytest.raises(distill.InputError, match=words):
        distill.evaluate(constant(1), env, episodes=4, **options)


def test_one_simulator_serves_neither_two_teachers_nor_two_ranks():
    with pytest.raises(distill.InputError, match="same simulator"):
        distill.train_student([constant(1), constant(2)], Timers())
    with pytest.raises(distill.InputError, match="a simulator of its own"):
        distill.train_teacher(Drift(), workers=2)
