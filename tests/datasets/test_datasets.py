"""`record`, and students of data sets."""

import io
import logging
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import distill
from distill.commands.record import record
from distill.datasets.table import read_table
from distill.datasets.user_data import read_user_data
from distill.maths.returns import returns_to_go
from distill.methods.motion.reference import read_motion
from distill.settings.schema import DatasetSettings
from tests.helpers import BRIEF, QUICK, QUICK_FLAGS, assert_same_run, crash_at

CLEAN = "obs_0,obs_1,action\n1.5,-2,0.25\n3,0.004,-1.75\n"
NUMBERS = [[1.5, -2, 0.25], [3, 0.004, -1.75]]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "pendulum.npz"
    record("pretrained:Pendulum-v1", path, episodes=60, stochastic=True)
    return path


def linear_data(rows=600):
    observations = np.random.default_rng(0).normal(size=(rows, 3))
    return observations, 40 + 10 * observations @ [[1.0], [-2.0], [0.0]]


def test_a_recording_replays_in_gymnasium(cli):
    flags = ["pretrained:CartPole-v1", "--episodes", 2, "--seed", 7, "--out"]
    assert cli("record", *flags, "a.npz", "--json").json["steps"] == 1000
    data, env = dict(np.load("a.npz")), gymnasium.make("CartPole-v1")
    assert np.flatnonzero(data["episode_starts"]).tolist() == [0, 500]
    seeds = iter([7, 8])
    for i, starts in enumerate(data["episode_starts"]):
        observation = (
            env.reset(seed=next(seeds))[0] if starts else env.step(data["actions"][i - 1])[0]
        )
        np.testing.assert_array_equal(observation, data["observations"][i])
    np.testing.assert_array_equal(data["distributions"].argmax(1), data["actions"])
    np.testing.assert_allclose(data["values"], 100, rtol=1e-5)  # 1 a step for ever, at γ = 0.99
    cli("record", *flags, "a.dat")
    np.testing.assert_array_equal(np.loadtxt("a.dat", np.float32), data["observations"])
    cli("record", *flags, "a.csv").refused(".npz or .dat")


def test_values_end_with_a_termination_and_not_with_a_time_limit():
    rewards = np.array([8.0, 8, 1, 3])
    assert returns_to_go(rewards, True, 0.5).tolist() == [12.625, 9.25, 2.5, 3]
    assert returns_to_go(rewards, False, 0.5).tolist() == [12.875, 9.75, 3.5, 5]


@pytest.mark.slow
def test_a_student_of_a_recording_is_scored_on_the_teachers_own_scale(recorded):
    summary = distill.train_student(dataset=recorded, steps=20_000).summary
    assert summary["teacher_return_mean"] == distill.evaluate("pretrained:Pendulum-v1").return_mean
    assert summary["score"] > 0.95 and summary["held_out_rows"] == 1200
    assert summary["held_out_error"] < summary["constant_error"] / 5
    other = distill.train_student(
        dataset=recorded, steps=1, settings=QUICK | {"eval.seed": 999}
    ).summary
    assert (
        other["score"] is None and "--teacher" in other["score_note"] and other["return_mean"] < 0
    )


@pytest.mark.slow
def test_a_student_of_a_recording_can_remember(recorded):
    settings = {"policy.history": 1, "eval.episodes": 10}
    run = distill.train_student(dataset=recorded, observe="0:2", steps=20_000, settings=settings)
    assert run.summary["score"] > 0.9


@pytest.mark.slow
def test_the_recorded_values_start_the_critic_and_the_run_resumes_exactly(recorded):
    settings = QUICK | {
        "log.checkpoint_seconds": 0,
        "optim.epochs": 40,
        "finetune.epochs": 1,
        "optim.sequence": 4,
    }
    options = {
        "dataset": recorded,
        "steps": 768,
        "finetune": 768,
        "memory": "gru",
        "settings": settings,
    }
    whole = distill.train_student(out="whole", **options)
    assert whole.metrics["explained_variance"][2] > 0.5 and whole.metrics["kl_ts"][3] < 1e-6
    for number in (2, 4, 6):
        with pytest.raises(ZeroDivisionError):
            distill.train_student(out=str(number), callback=crash_at(number), **options)
        assert_same_run(distill.resume(str(number)), whole)


@pytest.mark.slow
def test_own_data_needs_no_environment_and_claims_no_score(cli):
    observations, actions = linear_data()
    np.savez("own.npz", obs=observations, acts=actions, infos=np.array([{}] * 600))
    np.savetxt(
        "own.csv",
        np.hstack([actions, observations]),
        "%.17g",
        ",",
        header="action,a,b,c",
        comments="",
    )
    one, other = (
        cli(
            "student",
            "--dataset",
            name,
            "--steps",
            "8k",
            "--hidden",
            0,
            "--out",
            name[-3:],
            "--json",
        ).json
        for name in ("own.npz", "own.csv")
    )
    assert one["held_out_error"] == other["held_out_error"] < 0.02 * one["constant_error"]
    assert one["score"] is one["return_mean"] is one["env"] is None
    assert distill.load_policy("npz").predict([1.0, 1, 1])[0] == pytest.approx(30, abs=0.5)
    shown = cli("resume", "csv", "--steps", "10k").out
    assert "held-out" in shown and "No score: there is no environment" in shown
    assert "held-out error" in cli("curves", "csv").out
    assert cli("export", "csv", "--out", "p.h").status == 0
    cli("evaluate", "csv").refused("--env")
    cli("student", "--dataset", "own.csv", "--finetune", 9).refused("--finetune", "--env")
    Path("own.csv").write_text(Path("own.csv").read_text().replace("\n4", "\n5"))
    cli("resume", "csv", "--steps", "20k").refused("has changed")


@pytest.mark.slow
def test_own_discrete_data_plays_in_an_environment(cli):
    observations = np.random.default_rng(0).normal(0, [1, 1, 0.1, 1], (2000, 4))
    np.savetxt("log.txt", np.column_stack([observations, observations @ [0, 0, 3, 1] > 0]))
    flags = [
        "student",
        "--dataset",
        "log.txt",
        "--steps",
        "4k",
        "--set",
        "eval.episodes=4",
        "--json",
    ]
    cli(*flags).refused("which of the 5 columns", "dataset.action_columns")
    alone = cli(*flags, "--set", "dataset.action_columns=1").json
    assert alone["error_measure"] == "disagreement" and alone["held_out_error"] < 0.05
    assert distill.evaluate(alone["run"], "CartPole-v1", episodes=4).return_mean > 400
    scored = cli(*flags, "--teacher", "pretrained:CartPole-v1").json
    assert scored["score"] > 0.8
    assert distill.report(scored["run"], min_score=0.5, settings=BRIEF)["passed"]
    cli(*flags, "--env", "Acrobot-v1").refused("4 numbers", "Box(6)")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n\r\n").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ",").encode(),
        CLEAN.replace(",", "\t").encode(),
        CLEAN.replace("action\n", "action\n-,-,-\n").encode(),
        ("# " + CLEAN.replace(",", "   ").replace(".", ",")).encode(),
        ("Run 2, the second\n\n" + CLEAN.replace("\n", ",,\n") + ",,,\n").encode(),
        ("sep=;\n" + CLEAN.replace(",", " ; ").replace("-", "−")).encode(),
        b',obs_0,obs_1,action\n0,"1,5",-2,0.25\n1,3,4e-3,-1.75',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(content):
    Path("t.csv").write_bytes(content)
    table = read_table(Path("t.csv"))
    assert table.names == ["obs_0", "obs_1", "action"] and table.values.tolist() == NUMBERS


def test_episodes_come_from_numbers_or_flags_and_other_columns_may_be_text():
    Path("t.csv").write_text(
        "time,episode,obs0,obs1,act0,done\n"
        + "".join(f"10:0{i},{i // 3},1,2,.5,{i == 0}\n" for i in range(5))
    )
    data, has_episodes = read_user_data(Path("t.csv"), DatasetSettings(), None)
    assert (
        has_episodes
        and data.starts.tolist() == [1, 1, 0, 1, 0]
        and data.observations.shape == (5, 2)
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("1,nan,3", ["line 4, column 2 (obs_1)", "'nan'"]),
        ("1,2,1e99", ["line 4, column 3", "1e99"]),
        ("1,,3", ["line 4, column 2", "empty"]),
        ("#DIV/0!,2,3", ["line 4, column 1", "#DIV/0!"]),
        ("1,2,", ["line 4, column 3", "empty"]),
        ("1,2", ["line 4 has 2 columns", "have 3"]),
        ("1,2,3,4", ["line 4 has 4 columns"]),
        ('"1,234",2,3', ["line 4, column 1"]),
    ],
)
def test_a_bad_row_is_named(line, words, cli):
    Path("t.csv").write_text(CLEAN + line + "\n" + "1,2,3.5\n" * 20)
    cli("student", "--dataset", "t.csv").refused("t.csv", *words)


def test_bad_arrays_are_named(cli, recorded):
    observations, actions = linear_data(20)
    spoilt = np.where(np.arange(20)[:, None] == 7, np.nan, actions)
    ragged = np.array([[1.0], [1.0, 2.0]], object)
    cases = {
        "actions[7, 0] is nan": {"observations": observations, "actions": spoilt},
        "20 rows": {"observations": observations, "actions": actions[:-1]},
        "ragged": {"observations": ragged, "actions": actions},
        "but has x, y": {"x": observations, "y": actions},
        "10 or more": {"observations": observations[:3], "actions": actions[:3]},
    }
    for words, arrays in cases.items():
        np.savez("bad.npz", **arrays)
        cli("student", "--dataset", "bad.npz", *QUICK_FLAGS).refused("bad.npz", words)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    )
    with zipfile.ZipFile("bad.npz", "w") as archive:
        archive.writestr("obs.npy", header.getvalue())
        archive.writestr("actions.npy", header.getvalue())
    cli("student", "--dataset", "bad.npz").refused("cut short")
    for content in (recorded.read_bytes()[:5000], b"", b"\x93NUMPY"):
        Path("bad.npz").write_bytes(content)
        cli("student", "--dataset", "bad.npz").refused("bad.npz")
    cli("student", "--dataset", recorded, "--env", "CartPole-v1").refused("Box(3)", "Box(4)")


def test_numbered_columns_keep_their_order_and_a_bad_choice_is_named():
    Path("t.csv").write_text("obs_10,action,obs_2,remarks\n" + "1,0,2,\n" * 3 + "1,0,2.5,odd\n")
    assert read_user_data(Path("t.csv"), DatasetSettings(), None)[0].observations[0].tolist() == [
        2,
        1,
    ]
    spaces = gymnasium.spaces.MultiDiscrete([3, 3]), gymnasium.spaces.Discrete(2)
    with pytest.raises(distill.InputError, match="line 5: the observation"):
        read_user_data(Path("t.csv"), DatasetSettings(), spaces)


def test_a_column_named_value_is_an_observation(shared, cli):
    path = shared / "inputs/setpoint-value.csv"
    data = read_user_data(path, DatasetSettings(), None)[0]
    expected = np.loadtxt(path, np.float32, delimiter=",", skiprows=1)
    np.testing.assert_array_equal(data.observations, expected[:, :2])
    assert data.values is None
    result = cli("student", "--dataset", path, "--steps", "8k", "--json")
    assert "Observations: setpoint, value" in result.err
    assert result.json["held_out_error"] < 0.1 * result.json["constant_error"]


@pytest.mark.parametrize(
    ("header", "sizes", "observed", "acted", "listed"),
    [
        ("obs_0,obs_1,value,action", None, [0, 1], [3], "Values, for the critic: value"),
        ("obs_0,value,values,action", None, [0], [3], "Unused: value"),
        ("state_1,state_0,value,action", None, [1, 0], [3], "Values, for the critic: value"),
        ("x,y,value,action", (2, 1), [0, 1], [3], "Values, for the critic: value"),
        ("x,y,value,action", (3, 1), [0, 1, 2], [3], "Observations: x, y, value"),
        ("x,terminal,episode,action", None, [0, 1, 2], [3], "Observations: x, terminal, episode"),
        ("obs_0,terminal,action", None, [0], [2], "Unused: terminal"),
        ("state_of_charge,load,time,action", None, [0, 1], [3], "Unused: time"),
        ("state,action,reward,next_state", None, [0], [1], "Unused: reward, next_state"),
        ("state_x,state_y,cost,action", (2, 1), [0, 1], [3], "Unused: cost"),
        ("set_speed,act_speed,action", None, [0, 1], [2], "Actions: action"),
        ("x,action,action_prob", None, [0], [1], "Unused: action_prob"),
        ("x,action,action_grip", (1, 2), [0], [1, 2], "Actions: action, action_grip"),
        ("x,act_left,act_right", None, [0], [1, 2], "Actions: act_left, act_right"),
        ("x,v,action,reward", None, [0, 1], [2], "Unused: reward"),
        ("x,action,Reward (raw),logp", None, [0], [1], "Unused: Reward (raw), logp"),
        ("s,action,r,neglogpacs,log_pi", None, [0], [1], "Unused: r, neglogpacs, log_pi"),
        ("r,theta,action", None, [0, 1], [2], "Observations: r, theta"),
        ("x,v,action,nextX,v'", None, [0, 1], [2], "Unused: nextX, v'"),
        ("obs_0,obs_next_0,action", None, [0], [2], "Unused: obs_next_0"),
        ("x,action_0,action_0_prob", None, [0], [1], "Unused: action_0_prob"),
        ("x,action_left,action_log_prob", (1, 1), [0], [1], "Unused: action_log_prob"),
        ("x,force,reward", (1, 1), [0], [1], "Actions: force"),
        ("next_gate,last_reward,return_air,action", None, [0, 1, 2], [3], "Actions: action"),
        ("obs_x,obs_rain_probability,action", None, [0, 1], [2], "Actions: action"),
        (",x,action", None, [1], [2], "Unused: column 1 (no name, so taken for row numbers)"),
    ],
)
def test_an_ordinary_word_hides_no_observation(header, sizes, observed, acted, listed, caplog):
    caplog.set_level(logging.INFO)
    cells = np.random.default_rng(0).uniform(-1, 1, (12, header.count(",") + 1)).astype(np.float32)
    np.savetxt("t.csv", cells, delimiter=",", header=header, comments="")
    spaces = sizes and tuple(gymnasium.spaces.Box(-1, 1, (size,)) for size in sizes)
    data, has_episodes = read_user_data(Path("t.csv"), DatasetSettings(), spaces)
    np.testing.assert_array_equal(data.observations, cells[:, observed])
    np.testing.assert_allclose(data.actions, cells[:, acted], atol=1e-6)
    assert listed in caplog.messages and not has_episodes
    assert (data.values is not None) == ("value" in header and len(observed) < 3)


def test_a_log_of_transitions_gives_only_its_state(shared):
    path = shared / "inputs/cases/transitions.csv"
    data, has_episodes = read_user_data(path, DatasetSettings(), None)
    table = np.loadtxt(path, np.float32, delimiter=",", skiprows=1)
    np.testing.assert_array_equal(data.observations, table[:, :2])
    np.testing.assert_allclose(data.actions, table[:, [2]], atol=1e-6)
    assert has_episodes


def test_a_next_state_is_known_by_its_numbers_and_a_timestamp_is_no_input():
    x = np.random.default_rng(0).uniform(-1, 1, 13).astype(np.float32)
    cells = np.stack([np.arange(12), x[:-1], x[1:], -x[:-1]], 1)
    np.savetxt("t.csv", cells, delimiter=",", header="time,pos,new_position,action", comments="")
    data = read_user_data(Path("t.csv"), DatasetSettings(), None)[0]
    np.testing.assert_array_equal(data.observations, cells[:, [1]])
    spaces = gymnasium.spaces.Box(-99, 99, (2,)), gymnasium.spaces.Box(-1, 1, (1,))
    data = read_user_data(Path("t.csv"), DatasetSettings(), spaces)[0]
    np.testing.assert_array_equal(data.observations, cells[:, :2])


@pytest.mark.parametrize(
    ("header", "observed"),
    [
        ("x,x_tp1,action", [0]),
        ("pos,pos_after,action", [0]),
        ("s0,ns0,action", [0]),
        ("position,nextposition,action", [0]),
        ("obs_0,obs2_0,action", [0]),
        ("obs1_0,obs2_0,action", [0, 1]),  # two frames of a stack
        ("x_tm1,x,action", [0, 1]),
    ],
)
def test_a_next_state_is_left_out_and_a_stacks_newest_frame_is_not(header, observed):
    x = np.random.default_rng(0).uniform(-1, 1, 13).astype(np.float32)
    cells = np.stack([x[:-1], x[1:], -x[:-1]], 1)
    np.savetxt("t.csv", cells, delimiter=",", header=header, comments="")
    data = read_user_data(Path("t.csv"), DatasetSettings(), None)[0]
    np.testing.assert_array_equal(data.observations, cells[:, observed])


def test_a_row_of_totals_is_no_step_and_a_column_of_text_is_named(caplog):
    Path("t.csv").write_text("time,obs,action\n10:00,1,0.5\n10:01,2,0.25\nTotal,3,0.75\n")
    data = read_user_data(Path("t.csv"), DatasetSettings(), None)[0]
    assert data.observations.tolist() == [[1], [2]] and "line 4 is a row of totals" in caplog.text
    Path("t.csv").write_text("x,remarks,action\n1,fine,0.5\n2,odd,0.25\n")
    with pytest.raises(distill.InputError, match=r"\(remarks\).*delete that column"):
        read_user_data(Path("t.csv"), DatasetSettings(), None)


def test_every_column_and_array_that_is_no_input_is_listed(caplog):
    caplog.set_level(logging.INFO)
    extras = [f"extra{i}" for i in range(20)]
    names = ["obs", "action", "done", "episode", "value", *extras]
    np.savetxt("t.csv", np.zeros((3, 25)), delimiter=",", header=",".join(names), comments="")
    np.savez("t.npz", **dict.fromkeys(names, np.zeros(3)))
    for name in ("t.csv", "t.npz"):
        caplog.clear()
        read_user_data(Path(name), DatasetSettings(), None)
        assert caplog.messages[:6] == [
            "Observations: obs",
            "Actions: action",
            "Episode ends: done",
            "Episode numbers: episode",
            "Values, for the critic: value",
            f"Unused: {', '.join(extras)}",
        ]
    caplog.clear()
    read_motion(Path("t.npz"))
    size = "Reference motion: 3 frames of 1 features."
    assert caplog.messages == ["Frames: obs", f"Unused: {', '.join(names[1:])}", size]


def test_a_run_whose_table_now_gives_other_observations_is_refused(cli):
    for header, flags in (
        ("obs_0,obs_1,c,action", ["student", "--dataset", "t.csv", "--steps", 256, "--out", "run"]),
        ("obs_0,obs_1,obs_2,action", ["resume", "run", "--steps", 9000]),
    ):
        np.savetxt("t.csv", np.hstack(linear_data(20)), delimiter=",", header=header, comments="")
        result = cli(*flags)
    result.refused("has changed")


def test_a_student_with_memory_must_know_where_episodes_begin(cli):
    rows = np.random.default_rng(0).normal(size=(40, 3))
    np.savetxt("log.csv", rows, delimiter=",", header="obs_0,obs_1,action", comments="")
    command = ["student", "--dataset", "log.csv", "--memory", "gru", "--steps", 256, *QUICK_FLAGS]
    cli(*command).refused("where episodes begin", "--set dataset.one_episode=true")
    assert cli(*command, "--set", "dataset.one_episode=true", "--json").json["steps"] == 256
