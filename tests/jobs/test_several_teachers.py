import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box

import distill
from distill.envs.source import EnvSource
from distill.evaluation.case import Case
from distill.evaluation.comparison import CaseComparison, Comparison, Scorecard
from distill.evaluation.conditions import CALM
from distill.evaluation.episodes import Episodes
from distill.methods.imitation.several_teachers import Shares
from distill.policies.actions import BoxActions
from distill.policies.architecture import Architecture
from distill.policies.file import save_policy
from distill.policies.network_policy import NetworkPolicy
from distill.problem.problem import Problem
from distill.reports.results import scorecard_json
from tests.constructed import baseline_of_returns
from tests.helpers import (
    BRIEF,
    BRIEF_FLAGS,
    QUICK,
    QUICK_FLAGS,
    RANDOM_FLOOR,
    ROOT,
    assert_same_run,
    assert_same_weights,
    crash_at,
)
from tests.jobs import slider

CODE = ROOT / "tests/jobs/slider.py"
ENV, BOTH = f"{CODE}:Slider", ["--teacher", "t/forward.policy", "--teacher", "t/backward.policy"]
LEARN = {"steps": 8192, "policy.hidden": [16, 16], "rollout.steps": 32, "eval.episodes": 30}
TOLD = {"student.case_input": True}


def linear(gain, scale=1.0, squash=False, log_sigma=0.0, **kwargs):
    """For the slider of this gain. Without a tanh, its action is −(2x + wind) / gain."""
    source, box = EnvSource(ENV, {"gain": gain, **kwargs}), Box(-2, 2, (1,))
    actions = BoxActions(box, np.zeros(1, "f4"), np.full(1, scale, "f4"), squash)
    policy = NetworkPolicy(Box(-np.inf, np.inf, (1,)), actions, source, Architecture((), "tanh"))
    with torch.no_grad():
        policy.network.linears[0].weight.fill_(-2 / gain / scale)
        policy.network.linears[0].bias.fill_(-kwargs.get("wind", 0) / gain / scale)
        policy.network.head.log_sigma.fill_(log_sigma)
    return policy


@pytest.fixture(autouse=True)
def teachers(empty_folder):
    Path("t").mkdir()
    save_policy(linear(1, log_sigma=-5), Path("t/forward.policy"))
    save_policy(linear(-1, scale=2, squash=True, log_sigma=1), Path("t/backward.policy"))
    save_policy(linear(0.8), Path("between.policy"))


def winds():
    """Teachers whose cases one step of history tells apart."""
    save_policy(linear(1, log_sigma=-5, wind=1), Path("t/forward.policy"))
    save_policy(linear(1, scale=2, squash=True, log_sigma=1, wind=-1), Path("t/backward.policy"))
    save_policy(linear(1, wind=0.8), Path("between.policy"))


def train(settings, teachers=("t/forward.policy", "t/backward.policy"), **options):
    return distill.train_student(teachers, ENV, settings=settings, **options)


def scores(result, key="teachers"):
    return {row["name"]: row["score"] for row in result[key]}


@pytest.mark.parametrize("setting", ["policy.history=2", "student.case_input=true"])
def test_one_student_learns_opposite_teachers(setting, cli):
    winds()
    flags = [word for key, value in LEARN.items() for word in ("--set", f"{key}={value}")]
    flags += ["--env", ENV, "--set", setting, "--out", "run"]
    printed = cli("student", "--teacher", "t/*.policy", *flags).out
    summary = (run := distill.Run(Path("run"))).summary
    assert list(scores(summary)) == ["backward", "forward"]
    assert summary["score"] == min(scores(summary).values()) > 0.9
    assert f"that of {summary['worst_teacher']}" in printed
    assert summary["update"] == "fused" and summary["steps"] == 8192
    assert [row["teacher"] for row in summary["teachers"]] == sorted(
        map(str, Path.cwd().glob("t/*"))
    )
    metrics = run.metrics
    np.testing.assert_allclose(metrics["share.forward"] + metrics["share.backward"], 1, 1e-4)
    curves = cli("curves", "run", "--metric", "return.*", "--json").json
    assert curves["metrics"] == ["return.backward", "return.forward"]


@pytest.mark.slow
def test_a_cell_tells_the_cases_apart():
    winds()
    settings = LEARN | {"steps": 24_000, "rollout.steps": 128, "optim.sequence": 8}
    assert train(settings, memory="gru", hidden=[8]).summary["score"] > 0.85


def test_labels_are_each_teachers_actions_in_one_unit_and_with_one_sigma():
    teachers = [linear(1, log_sigma=-5), linear(-1, scale=2, squash=True, log_sigma=1)]
    cases = Problem.of([Case(each.source, each, f"t{i}") for i, each in enumerate(teachers)])
    x, state = np.array([[0.25], [3]], "f4"), np.zeros((2, 0), "f4")
    first, second = (each.forward(x, state)[0] for each in cases.labelling_teachers().values())
    assert cases.actions.scale == 2 and not cases.actions.squash
    np.testing.assert_allclose(first, [[-0.25, np.log(0.1)], [-1, np.log(0.1)]], 1e-6)
    np.testing.assert_allclose(second[:, 0], np.tanh([0.25, 3]), 1e-6)
    np.testing.assert_equal(second[:, 1], first[:, 1])


def test_the_weakest_gets_more_steps_and_none_gets_less_than_half_its_share():
    shares, labels = Shares(4, 1), np.array([[-1.0], [1.0]])
    for _ in range(100):  # the first teacher's actions are 100 times smaller, and so is its error
        for i, (scale, error) in enumerate([(0.02, 0.1), (2, 0.1), (1, 0), (1, 0.02**0.5)]):
            shares.update(i, scale * (labels + error), scale * labels)
    np.testing.assert_allclose(shares.shares, [0.25, 0.25, 0.125, 0.375], atol=1e-6)
    turns = np.array([shares.divide(40, turn=16) for _ in range(100)])
    assert (turns.sum(1) == 40).all()
    np.testing.assert_allclose(turns.sum(0), [1000, 1000, 500, 1500], atol=16)


def test_the_score_is_the_lowest_and_a_case_without_a_scale_passes_no_gate():
    def result(name, student, teacher=10):
        ours, theirs, zero = (np.arange(50) % 2 + each for each in (student, teacher, 0.0))
        comparison = Comparison(Episodes.of_returns(ours), baseline_of_returns(theirs, zero))
        return CaseComparison(Case(EnvSource("e"), linear(1), name), {CALM: comparison})

    def summarise(cases):
        return scorecard_json(Scorecard(cases))

    summary = summarise([result("a", 9), result("b", 7), result("c", 8)])
    assert scores(summary) == pytest.approx({"a": 0.9, "b": 0.7, "c": 0.8})
    assert (summary["worst_teacher"], summary["return_mean"]) == ("b", 7.5)
    (low, high), own = summary["score_interval"], summary["teachers"][1]["score_interval"]
    assert low == own[0] and high > own[1]
    unscored = summarise([result("a", 9), result("b", 7, teacher=0)])
    assert unscored["score"] is None and unscored["score_note"].startswith("for b,")


@pytest.mark.slow
def test_held_out_environments_are_scored_and_not_trained_on():
    winds()
    settings = LEARN | {"policy.history": 2}
    held_out = ["between.policy", {"name": "weak", "env_kwargs": {"wind": -0.7}}]
    run, without = train(settings | {"held_out": held_out}), train(settings)
    assert_same_run(run, without)
    assert run.summary["score"] == without.summary["score"]
    assert [row["scored_against"] for row in run.summary["held_out"]] == ["between", "backward"]
    assert min(scores(run.summary, "held_out").values()) > 0.8
    alone = distill.evaluate(
        run, ENV, episodes=30, settings={"case": "forward", "env_kwargs.wind": -0.7}
    )
    assert alone.return_mean == pytest.approx(run.summary["held_out"][1]["return_mean"])


@pytest.mark.slow
def test_predict_and_the_exports_take_the_case(cli):
    run = train(LEARN | TOLD | {"policy.history": 1})
    student, x = distill.load_policy(run), np.array([0.5], "f4")
    assert student.cases == ("forward", "backward")
    actions = np.array([student.predict(x, case=name)[0] for name in student.cases])
    np.testing.assert_allclose(actions, [[-1], [2 * np.tanh(0.5)]], atol=0.15)
    np.testing.assert_allclose(student.predict([x, x], case=[0, "backward"])[0], actions, 1e-5)
    for wrong in (None, "sideways", 2, [0, 1]):
        with pytest.raises(distill.InputError, match="forward, backward"):
            student.predict(x, case=wrong)
    with pytest.raises(distill.InputError, match="no case"):
        linear(1).predict(x, case=0)
    # Training never changed the case within an episode, and a history must not make that a shock.
    states = [student.predict(x, case=0)[1] for _ in range(2)]
    states[1][0, 2:4] = 0, 1
    np.testing.assert_allclose(*(student.predict(x, s, case=1)[0] for s in states), atol=1e-5)

    flags = ["--env", ENV, "--episodes", 4]
    result = cli("export", run.path, "--out", "p.onnx", *flags, "--json").json
    assert result["cases"] == ["forward", "backward"] and list(scores(result)) == result["cases"]
    assert result["score"] == pytest.approx(
        min(r["policy_score"] for r in result["teachers"]), 1e-3
    )
    inputs = {
        "obs": np.array([[0.5, 1, 0], [0.5, 0, 1]], "f4"),
        "state_in": student.initial_state(2),
    }
    played = onnxruntime.InferenceSession("p.onnx").run(None, inputs)[0]
    np.testing.assert_allclose(played, actions, atol=1e-5)

    assert (
        "one-hot: forward, backward"
        in cli("export", run.path, "--out", "p.h", "--integer", *flags).out
    )
    Path("main.c").write_text(
        '#include <stdio.h>\n#include "p.h"\nint main(void) { p_state s; p_reset(&s);\n'
        "float obs[P_OBS_SIZE] = {0.5f}, a[1]; obs[P_CASE_BACKWARD] = 1; p_act(&s, obs, a);\n"
        'printf("%f", a[0]); return p_self_test(); }'
    )
    subprocess.run(["cc", "main.c", "-o", "main"], check=True)
    assert float(subprocess.check_output("./main")) == pytest.approx(actions[1, 0], abs=0.03)

    cli("record", run.path, "--env", ENV, "--out", "r.npz").refused("case=forward")
    cli("student", "--teacher", run.path, "--env", ENV).refused("takes its case")
    assert cli("record", run.path, *flags, "--set", "case=backward", "--out", "r.npz").status == 0
    assert (
        np.corrcoef(*(np.load("r.npz")[k][:, 0] for k in ("observations", "actions")))[0, 1] > 0.9
    )


@pytest.mark.slow
def test_a_config_names_the_pairs_and_a_runs_own_repeats_it(cli):
    entry = '[[teachers]]\nteacher = "{}:{}"\nenv_kwargs = {{ gain = {} }}\n'.format
    text = f'env = "{ENV}"\n' + entry(CODE, "forward", 1) + entry(CODE, "backward", -1)
    Path("pairs.toml").write_text(text)
    first = cli("student", "--config", "pairs.toml", "--steps", 256, *QUICK_FLAGS, "--json").json
    assert [row["teacher_return_mean"] > 15 for row in first["teachers"]] == [True, True]
    named = ["--teacher", f"{CODE}:forward", "--teacher", f"{CODE}:backward"]
    for flags in ([], named):
        again = cli("student", "--config", f"{first['run']}/config.toml", *flags, "--json").json
        assert again["teachers"] == first["teachers"]
    export = ["export", first["run"], "--out", "p.onnx", "--episodes", 4, "--min-score=-inf"]
    cli(*export).refused("forward: ", "--env")
    assert (
        "did not play again" in cli(*export, "--env", ENV).out
    )  # its teacher, which is code, and was not named
    assert scores(cli(*export, "--env", ENV, *named, "--json").json) == pytest.approx(
        scores(first), 1e-3
    )


@pytest.mark.slow
def test_python_lists_pair_teachers_with_environments():
    teachers, envs = [slider.forward, slider.backward], [slider.Slider(1), slider.Slider(-1)]
    options = {"settings": QUICK | {"student.beta": 0.5}, "steps": 1024}
    run = distill.train_student(teachers, envs, **options)
    assert [row["teacher_return_mean"] > 15 for row in run.summary["teachers"]] == [True, True]
    with pytest.raises(ZeroDivisionError):
        distill.train_student(teachers, envs, out="cut", callback=crash_at(2), **options)
    with pytest.raises(distill.InputError, match="forward: this teacher acts differently"):
        distill.resume("cut", env=envs, teacher=teachers[::-1])
    assert_same_run(distill.resume("cut", env=envs, teacher=teachers), run)


def test_discrete_actions():
    entries = [
        {"teacher": "pretrained:CartPole-v1", "env_wrappers": wrappers}
        for wrappers in ([], [{"name": "TimeLimit", "max_episode_steps": 50}])
    ]
    settings = {"teachers": entries, "eval.episodes": 4, "rollout.envs": 4}
    summary = distill.train_student(steps=4096, settings=settings).summary
    assert list(scores(summary)) == ["CartPole-v1", "CartPole-v1-2"] and summary["score"] > 0.9
    assert [row["teacher_return_mean"] for row in summary["teachers"]] == [500, 50]


@pytest.mark.slow
def test_resuming_is_exact_without_the_teachers_files_and_refuses_other_cases(cli):
    settings = QUICK | {"log.checkpoint_seconds": 0, "log.keep_every": 512, "policy.history": 1}
    settings |= {"held_out": "between.policy", "rollout.steps": 32}
    whole = train(settings, steps=1024)
    with pytest.raises(ZeroDivisionError):
        train(settings, steps=1024, out="cut", callback=crash_at(4))
    cli("resume", "cut", *BOTH[2:], *BOTH[:2]).refused("forward: ", "acts differently")
    cli("resume", "cut", *BOTH[:2]).refused("forward, backward")
    cli("resume", "cut", "--set", "held_out=[]").refused("held_out has none")
    text = (config := Path("cut/config.toml")).read_text()
    config.write_text(text.replace("gain = -1", "gain = -2"))
    cli("resume", "cut").refused("backward has the env_kwargs")
    config.write_text(text)
    shutil.rmtree("t")
    Path("between.policy").unlink()
    assert_same_run(resumed := distill.resume("cut"), whole)
    assert resumed.summary["held_out"] == whole.summary["held_out"]
    assert_same_weights(distill.resume(whole, from_step=512), whole)


@pytest.mark.slow
def test_two_ranks():
    summary = train(LEARN | TOLD, workers=2).summary
    assert summary["ranks"] == 2 and summary["score"] > 0.9


@pytest.mark.slow
def test_disturbances_are_sized_for_the_most_fragile_and_scored_in_each_case(cli):
    save_policy(linear(1, scale=1), Path("calm.policy"))
    (twitchy := linear(0.12)).source = EnvSource(ENV, {"gain": 5, "limit": 2.0})
    save_policy(twitchy, Path("twitchy.policy"))
    settings = QUICK | {"robust.action_noise": 0.1, "robust.sensor_noise": 0, "eval.episodes": 8}
    settings |= RANDOM_FLOOR
    alone = [
        train(settings, f"{name}.policy", robust=True, steps=1) for name in ("calm", "twitchy")
    ]
    both = train(settings, ["calm.policy", "twitchy.policy"], robust=True, steps=256)
    delays = [each.settings.robust.delay for each in alone]
    assert both.settings.robust.delay == delays[1] < delays[0]
    rows = [row for case in both.summary["teachers"] for row in case["conditions"]]
    assert both.summary["score"] == min(row["score"] for row in rows)
    again = cli(
        "evaluate",
        both.path,
        "--env",
        ENV,
        "--robust",
        "--episodes",
        8,
        "--set",
        "eval.floor=random",
        "--json",
    ).json
    assert scores(again) == scores(both.summary)


@pytest.mark.slow
def test_a_search_keeps_the_score_of_each_and_resumes(cli):
    flags = ["--env", ENV, "--keep", 0.85, "--steps", 2048, "--hidden", 8, "--out", "s"]
    for setting in ("student.case_input=true", "shrink.efforts=1", "shrink.episodes=12"):
        flags += ["--set", setting]
    flags += [
        "--finetune",
        0,
        "--set",
        "eval.episodes=80",
        "--set",
        "rollout.steps=32",
        "--integer",
    ]
    entry = '{{teacher="{}:{}", env_kwargs={{gain={}}}}}'.format
    pairs = f"teachers=[{entry(CODE, 'forward', 1)}, {entry(CODE, 'backward', -1)}]"
    found = cli("shrink", "--set", pairs, *flags, "--json").json
    assert found["passed"] and all(row["score_interval"][0] >= 0.85 for row in found["teachers"])
    assert "POLICY_CASE_FORWARD 1" in Path("s/policy.h").read_text()
    assert "is finished" in cli("resume", "s").out


@pytest.mark.slow
def test_the_report_names_the_cases_that_look_alike_and_its_advice_mends_that(cli):
    run = train(LEARN | {"held_out": "between.policy"})
    findings = distill.report(run, env=ENV, settings=BRIEF | {"report.trial_steps": 8192})
    diagnosis, page = findings["diagnosis"], (run.path / "report.html").read_text()
    assert scores(findings) == scores(run.summary) and findings["score"] < 0.8
    assert diagnosis["cause"] == "cannot tell the cases apart"
    (pair,) = diagnosis["confusions"]
    assert {pair["teacher"], pair["mistaken_for"]} == {"forward", "backward"}
    assert "between, held out" in page and str(Path.cwd()) not in page
    mended = cli(*shlex.split(diagnosis["command"])[1:], "--json").json
    assert mended["score"] > 0.9
    report = ["report", mended["run"], "--env", ENV, *BRIEF_FLAGS, "--min-score"]
    lowest, highest = sorted(scores(mended).values())
    assert cli(*report, lowest - 0.001).status == 0 and lowest < highest


def test_one_environment_for_two_teachers_is_warned_of(caplog):
    train(QUICK, ["t/forward.policy"] * 2, steps=1)
    assert "forward and forward-2 have the same environment" in caplog.text


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--teacher=pretrained:Pendulum-v1", "--teacher=pretrained:Reacher-v5"], ["(3)", "(10)"]),
        (["--teacher", "t/*.zip"], ["t/*.zip", "matches"]),
        (["--teacher", "t/forward.policy", "t/backward.policy"], ["in quotes"]),
        (BOTH, ["forward: ", "--env"]),
        ([*BOTH, *["--env", ENV] * 3], ["3 times", "forward, backward"]),
        ([*BOTH[:2], "--env", ENV, "--env", ENV], ["2 times"]),
        ([*BOTH, "--env", ENV, "--finetune", 100], ["--finetune"]),
        ([*BOTH, "--env", ENV, "--assume", "activaton=elu"], ["activaton"]),
        ([*BOTH, "--env", ENV, "--normalizer", "none"], ["[[teachers]]"]),
        ([*BOTH, "--dataset", "log.csv"], ["--dataset"]),
        ([*BOTH[:2], "--env", ENV, "--set", "student.case_input=true"], ["two or more"]),
        ([*BOTH, "--env", ENV, "--set=student.case_input=true", "--set=held_out=between.policy"],
         ['case = "forward"']),
        ([*BOTH, "--env", ENV, "--set", "held_out=[{env_kwargs={limit=3.0}}]"], ["-3.0", "-2.0"]),
        (["--set", 'teachers=[{teacher="a", nme="b"}]'], ["nme", "name"]),
        (["--set", 'teachers=[{teacher="a", name="../b"}]'], ["../b", "letters"]),
        (["--set", 'teachers=[{teacher="a", name="b-c"}, {teacher="a", name="B_c"}]'], ["Rename"]),
        (["--set", 'teachers=[{env="Pendulum-v1"}]'], ["needs a teacher"]),
        (["--set", "teachers=[{teacher=3}]"], ["not 3"]),
    ],
)  # fmt: skip
def test_refusals(flags, words, cli):
    cli("student", *flags).refused(*words)
    assert not Path("runs").exists()


def test_names_come_from_where_paths_differ_and_patterns_count_in_order():
    for folder in ("rev10", "rev9"):
        Path(folder, "logs").mkdir(parents=True)
        shutil.copy("t/forward.policy", f"{folder}/logs/model.policy")
    run = train(QUICK, "rev*/logs/model.policy", steps=1)
    assert list(scores(run.summary)) == ["rev9", "rev10"]
    assert "teachers" not in train(QUICK, "rev9/*/model.policy", steps=1).summary


@pytest.mark.slow
def test_one_env_flag_leaves_a_teacher_of_another_environment_in_its_own(cli, caplog):
    Path("own.py").write_text(
        "import gymnasium\ndef moon(): return gymnasium.make('Pendulum-v1', g=2.0)"
    )
    moon = distill.train_teacher("own.py:moon", steps=1, settings=QUICK, out="moon")
    teachers, envs = ["pretrained:Pendulum-v1", moon], ["Pendulum-v1", "own.py:moon"]
    for options in ({"env": envs[1], "settings": QUICK}, {"settings": QUICK | {"env": envs[1]}}):
        run = distill.train_student(teachers, steps=1, **options)
        assert [row["env"] for row in run.summary["teachers"]] == envs
    assert "moon: the teacher does no better than the floor" in caplog.text
    assert [row["env"] for row in distill.evaluate(run, envs[1], episodes=1).teachers] == envs


@pytest.mark.slow
def test_what_would_mislead_is_refused_or_said(cli):
    settings = QUICK | TOLD | {"eval.episodes": 8}
    with pytest.raises(distill.InputError, match="forward trains in the same environment"):
        train(QUICK | {"held_out": "t/f*"})
    gale = {"name": "gale", "env_kwargs": {"wind": 2.2}, "case": "forward"}
    run = train(settings | {"held_out": [gale]}, steps=1)
    assert scores(run.summary, "held_out") == {"gale": None}
    student, given = distill.load_policy(run), [run.path, "--env", ENV]
    assert student.in_case("forward").parameters == student.parameters
    cli("report", *given, *BOTH[2:], *BOTH[:2]).refused("did not teach forward")
    assert "same environment" in cli("evaluate", *given, "--set", "env_kwargs.gain=3").err
    assert "gain=-1" in cli("inspect", run.path, "--json").json["trained_in"]["backward"]
    assert "each case's teacher" in cli("curves", run.path, "--metric", "return.*").out
    assert cli("export", *given, "--out", "p.onnx", "--episodes", 2, "--min-score=-inf").status == 0
    cli("evaluate", "p.onnx", "--env", ENV, "--set", "env_kwargs.gain=1").refused(
        "last inputs give its case"
    )
