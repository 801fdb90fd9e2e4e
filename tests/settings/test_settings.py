import codecs
import tomllib
from pathlib import Path

import pytest

import distill
from distill import InputError
from distill.envs.source import EnvSource
from distill.jobs.simulator import student_settings, teacher_settings
from distill.problem.for_training import problem_for_training
from distill.settings.ineffective import refuse_ineffective
from distill.settings.presets import presets
from distill.settings.resolve import COMMANDS, chosen_settings, flatten, resolve, to_toml
from distill.settings.schema import StudentSettings, TeacherSettings
from tests.helpers import QUICK_FLAGS, ROOT


@pytest.mark.parametrize("text", ["1000000", "1_000_000", "1e6", "1M", "1000k", "0.001e9", 1e6])
def test_counts_as_people_type_them(text):
    assert chosen_settings(TeacherSettings, settings={"steps": text}) == {"steps": 1_000_000}


def test_what_was_tuned_for_ppo_alone_does_not_reach_other_methods():
    def gamma(**chosen):
        return resolve(TeacherSettings, {"env": "Walker2d-v4", **chosen}).ppo.gamma

    assert gamma() == gamma(algo="ppo") == 0.993
    assert gamma(algo="trpl") == gamma(demos="motion.dat") == 0.99


def test_a_presets_view_reaches_only_new_runs_of_the_plain_task():
    def view(**chosen):
        return resolve(TeacherSettings, {"env": "Humanoid-v5", **chosen}).observations.actor

    assert view() == "0:45"
    assert view(env_wrappers=["FrameStackObservation"]) == view(env_kwargs={"frame_skip": 4}) == ""
    released = (ROOT / "tests/released/v1/ppo/config.toml").read_text()
    (path := Path("config.toml")).write_text(released.replace("Hopper-v5", "Humanoid-v5"))
    stored = distill.Run(Path()).settings
    assert (stored.env, stored.observations.actor) == ("Humanoid-v5", "")
    repeated = chosen_settings(TeacherSettings, path, {"eval.floor": "random"})
    assert resolve(TeacherSettings, repeated) == stored


@pytest.mark.parametrize(
    ("text", "widths"),
    [("64,32", (64, 32)), ("[8, 8]", (8, 8)), ("0", ()), ("16", (16,)), ([], ())],
)
def test_widths_as_people_type_them(text, widths):
    assert (
        chosen_settings(TeacherSettings, settings={"policy.hidden": text})["policy.hidden"]
        == widths
    )


def test_each_layer_overrides_the_one_before():
    Path("c.toml").write_text("seed = 1\nsteps = 1\n[ppo]\ngae_lambda = 0.5\nclip = 0.3\n")
    chosen = chosen_settings(
        TeacherSettings, "c.toml", {"ppo.clip": "0.4", "seed": 2}, {"seed": 3, "steps": None}
    )
    settings = resolve(TeacherSettings, chosen)
    ppo = settings.ppo
    assert (ppo.value_weight, ppo.gamma, ppo.gae_lambda, ppo.clip) == (0.25, 0.95, 0.5, 0.4)
    assert (settings.seed, settings.steps) == (3, 1)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("optim.lrr", 1, "Did you mean optim.lr?"),
        ("lr", 1, "Did you mean optim.lr?"),
        ("student.kl", "ts", "setting of `distill student`"),
        ("steps", "1.5", "whole number"),
        ("steps", 0, ">= 1"),
        ("steps", True, "steps cannot be True"),
        ("optim.lr", "nan", "optim.lr cannot be"),
        ("optim.lr", "inf", "optim.lr cannot be"),
        ("optim.lr", "0,1", "optim.lr cannot be '0,1'"),
        ("policy.hidden", "64,0", ">= 1"),
        ("policy.hidden", "64;64", "such as 64,64"),
        ("policy.activation", "tan", "one of elu, gelu"),
    ],
)
def test_bad_settings_name_the_cause(key, value, words):
    with pytest.raises(InputError) as error:
        chosen_settings(TeacherSettings, settings={key: value})
    assert words in str(error.value)


@pytest.mark.parametrize(
    ("mark", "encoding", "newline"),
    [(codecs.BOM_UTF8, "utf-8", "\r\n"), (b"", "utf-16", "\r\n"), (b"", "cp1252", "\r")],
)
def test_configs_as_editors_save_them(mark, encoding, newline):
    text = newline.join(["# café", "", 'steps = "2k"', "[student]", 'kl = "reverse"'])
    Path("c.toml").write_bytes(mark + text.encode(encoding))
    assert chosen_settings(StudentSettings, "c.toml") == {"steps": 2000, "student.kl": "st"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("seed = 1\nsteps = 1,5", "line 2"),
        ("a = " + "[" * 9999, "valid TOML"),
        ("#" * 2**21, "1 MiB"),
    ],
    ids=["syntax", "nesting", "size"],
)
def test_bad_configs_name_the_cause(text, words):
    Path("c.toml").write_text(text)
    with pytest.raises(InputError, match=words):
        chosen_settings(TeacherSettings, "c.toml")


@pytest.mark.parametrize(
    ("kind", "task"), [(kind, task) for kind in COMMANDS for task in presets(kind)]
)
def test_every_preset_survives_its_config_file(kind, task):
    settings = resolve(kind, {"env": f"{task}-v5"})
    Path("config.toml").write_text(to_toml(settings))
    assert distill.Run(Path()).settings == settings


def test_a_run_opens_although_a_default_that_it_never_used_has_changed(cli):
    cli("train-teacher", "--steps", 256, "--out", "run", *QUICK_FLAGS)
    config = Path("run/config.toml")
    config.write_text(config.read_text() + "[trpl]\nmean_bound = 0.5\n")  # as older runs hold
    assert distill.resume("run", steps=512).summary["steps"] == 512
    config.write_text(config.read_text() + "[trpl]\nmean_bound = 0.5\n")
    again = cli("train-teacher", "--config", config)
    assert again.status == 0 and "warning: trpl.mean_bound has no effect" in again.err


@pytest.mark.parametrize(
    "chosen",
    [{"optim.lr": 1e-5}, {"ppo.shared_trunk": True}, {"algo": "a2c"}, {"env_wrappers": ["X"]}],
)
def test_a_presets_critic_step_size_gives_way(chosen):
    assert resolve(TeacherSettings, {"env": "Hopper-v5"}).ppo.critic_lr == 2e-3
    assert resolve(TeacherSettings, {"env": "Hopper-v5"} | chosen).ppo.critic_lr == 0


@pytest.mark.parametrize(
    ("kind", "chosen", "more"),
    [
        (TeacherSettings, {}, {"ppo"}),
        (TeacherSettings, {"algo": "trpl", "workers": 2}, {"ppo", "trpl", "team"}),
        (TeacherSettings, {"algo": "ppoc", "demos": "a.npy"}, {"ppo", "ppoc", "motion"}),
        (TeacherSettings, {"balance.mode": "returns"}, {"ppo", "balance"}),
        (StudentSettings, {}, {"student", "sensors"}),
        (StudentSettings, {"finetune.steps": 9}, {"student", "sensors", "finetune", "ppo"}),
    ],
)
def test_a_config_holds_only_the_sections_that_apply(kind, chosen, more):
    tables = tomllib.loads(to_toml(resolve(kind, chosen)))
    sections = {name for name, value in tables.items() if isinstance(value, dict)}
    assert sections == {"randomize", "policy", "rollout", "optim", "stop", "eval", "log"} | more


def test_ppos_settings_warn_on_a_student_that_does_not_fine_tune(cli):
    done = cli("student", "--steps", 256, "--set", "ppo.clip=0.1", *QUICK_FLAGS)
    assert done.status == 0 and "ppo.clip has no effect without --finetune" in done.err


def test_a_number_too_long_for_python_is_refused_by_name(cli):
    cli("student", "--set", f"student.buffer={'9' * 5000}").refused("student.buffer")


@pytest.mark.parametrize("env", ["Hopper-v5", "HalfCheetah-v5"])
def test_a_students_preset_is_for_its_task_whoever_the_teacher_is(env):
    ours, theirs = (
        flatten(resolve(StudentSettings, {"env": env, "student.teacher": teacher}))
        for teacher in (f"pretrained:{env}", "mine.zip")
    )
    assert {key for key in ours if ours[key] != theirs[key]} == {"student.teacher"}


def test_a_keep_in_percent_is_told_the_share(cli):
    cli("shrink", "--keep", 95).refused("use --keep 0.95.")


def test_a_student_that_observes_more_than_its_teacher_is_told_the_flag(caplog):
    caplog.set_level("INFO", "distill")
    for observe in ("0:22", ""):
        assert "--observe" not in caplog.text
        chosen = {"sensors.observe": observe}
        problem = problem_for_training("pretrained:Humanoid-v5", None, chosen)
        student_settings(StudentSettings, problem, chosen)
    assert "--observe 0:45" in caplog.text


@pytest.mark.parametrize(("steps", "warns"), [(2048, True), (2049, False)])
def test_fine_tuning_that_would_train_only_the_critic_is_a_warning(steps, warns, caplog):
    chosen = {"env": "Hopper-v5", "finetune.steps": steps}
    refuse_ineffective(resolve(StudentSettings, chosen), chosen, None)
    assert ("only the critic learns" in caplog.text) == warns


def test_a_preset_that_narrows_what_a_teacher_observes_says_so(caplog):
    caplog.set_level("INFO", "distill")
    source, chosen = EnvSource("Humanoid-v5"), {"env": "Humanoid-v5"}
    assert teacher_settings(source, chosen | {"observations.actor": ""}).observations.actor == ""
    assert not caplog.text
    observed = teacher_settings(source, chosen).observations.actor
    assert f"observes only the elements {observed}." in caplog.text and observed
