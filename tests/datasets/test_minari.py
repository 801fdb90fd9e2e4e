"""Minari's data sets: those that Minari wrote are read here, and ours are read by Minari."""

import json
import logging
import shutil
import sys
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pyarrow as pa
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

import distill
from distill.commands.record import record
from distill.datasets.recording import read_recording
from distill.datasets.user_data import read_observations, read_user_data
from distill.jobs.dataset import DatasetJob
from distill.settings.schema import DatasetSettings
from tests.datasets.libraries import make
from tests.helpers import QUICK, assert_same_run, assert_same_weights, crash_at

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
STORAGES = ("hdf5", "arrow", "parquet")
PICTURE = Box(0, 255, (32, 36, 3), np.uint8)
NESTED = Dict(
    [
        ("speed", Box(-1, 1, (2, 2))),
        ("arm", Tuple([Discrete(3, start=-1), Dict(on=MultiBinary(2), at=MultiDiscrete([2, 3]))])),
    ]
)


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


class Sampler(gymnasium.Env):
    """Observes samples of a space, for episodes of three to five steps."""

    def __init__(self, observation_space=NESTED, is_still=False):
        self.observation_space = observation_space
        self.action_space = Discrete(3, start=1)
        observation_space.seed(0)
        self.samples = [observation_space.sample() for _ in range(1 if is_still else 5)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(3, 6)
        return self.observe(), {}

    def observe(self):
        return self.samples[self.np_random.integers(len(self.samples))]

    def step(self, action):
        self.left -= 1
        return self.observe(), 0.5, bool(self.left == 0), False, {}


def collect(env, name="logged-v0", episodes=3, act=None, seed=0, **options):
    """Written by Minari. Its DataCollector, which fills the same buffers, would need JAX."""
    env.action_space.seed(0)
    buffers = []
    for number in range(episodes):
        observations, steps = [env.reset(seed=seed + number)[0]], []
        while not (steps and any(steps[-1][2:])):
            action = act(observations[-1]) if act else env.action_space.sample()
            observation, *outcome, _ = env.step(action)
            observations.append(observation)
            steps.append((action, *outcome))
        names = ("actions", "rewards", "terminations", "truncations")
        columns = dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))
        space = env.observation_space
        stacked = concatenate(space, observations, create_empty_array(space, len(observations)))
        buffers.append(EpisodeBuffer(seed=seed + number, observations=stacked, **columns))
    return minari.create_dataset_from_buffers(name, buffers, env, **options)


def read(path, spaces=None):
    return read_user_data(Path(path), DatasetSettings(), spaces)[0]


def row_of(values, step):
    if isinstance(values, dict):
        return {key: row_of(each, step) for key, each in values.items()}
    return tuple(row_of(each, step) for each in values) if type(values) is tuple else values[step]


def flattened(dataset, space):
    """By Gymnasium, from what Minari reads."""
    steps = [row_of(each.observations, t) for each in dataset for t in range(len(each))]
    return np.float32([gymnasium.spaces.flatten(space, each) for each in steps])


def source_of(name="logged-v0", env=None):
    return DatasetJob.of({"dataset.file": name}, None, env).source


def edit_metadata(change, name="logged-v0"):
    path = Path(name, "data/metadata.json")
    metadata = json.loads(path.read_text())
    change(metadata)
    path.write_text(json.dumps(metadata))


def edit_spec(**changes):
    edit_metadata(lambda m: m.update(env_spec=json.dumps(json.loads(m["env_spec"]) | changes)))


def pendulum(**kwargs):
    return gymnasium.make("Pendulum-v1", max_episode_steps=6, **kwargs)


@pytest.mark.parametrize("storage", STORAGES)
def test_nested_observations_are_read_by_key_and_episodes_in_order(storage):
    dataset = collect(Sampler(), episodes=12, data_format=storage)
    data = read("logged-v0")
    arm = Tuple([NESTED["arm"][0], Dict({**NESTED["arm"][1].spaces})])  # sorted by key
    by_key = Dict({"speed": NESTED["speed"], "arm": arm})
    np.testing.assert_array_equal(data.observations, flattened(dataset, by_key))
    np.testing.assert_array_equal(data.actions, np.concatenate([each.actions for each in dataset]))
    assert np.diff(np.flatnonzero([*data.starts, True])).tolist() == list(map(len, dataset))
    assert (data.observation_space, data.action_map.space) == (NESTED, Discrete(3, start=1))
    flat = gymnasium.wrappers.FlattenObservation(Sampler())  # which keeps the Dict's own order
    data = read("logged-v0", (flat.observation_space, flat.action_space))
    np.testing.assert_array_equal(data.observations, flattened(dataset, NESTED))
    with pytest.raises(distill.InputError, match=r"arm/0, .*speed, and the environment has Dict"):
        read("logged-v0", (Dict(a=Box(0, 1, (10,)), b=Box(0, 1, (4,))), flat.action_space))


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(("jpeg", "is_still"), [(True, False), (True, True), (False, False)])
def test_pictures_are_those_that_minari_reads(storage, jpeg, is_still):
    env = Sampler(PICTURE, is_still)
    dataset = collect(env, episodes=2, data_format=storage, jpeg_encoding=jpeg)
    data = read("logged-v0")
    np.testing.assert_array_equal(data.observations, flattened(dataset, PICTURE))
    assert data.observation_space == PICTURE


def test_a_student_of_pictures_gets_the_defaults_for_images():
    collect(Sampler(PICTURE), episodes=4)
    settings = DatasetJob.of({"dataset.file": "logged-v0"}, None, None).settings
    assert (settings.policy.history, settings.optim.minibatch, settings.student.beta) == (3, 64, 0)


def test_text_is_named_as_unused(caplog):
    caplog.set_level(logging.INFO)
    space, steps = Dict(direction=Discrete(4), mission=Text(5)), [0]
    observations = {"direction": [1, 2], "mission": ["go", "stop"]}
    episode = EpisodeBuffer(None, None, None, observations, steps, steps, steps, steps)
    minari.create_dataset_from_buffers(
        "logged-v0", [episode], observation_space=space, action_space=Discrete(2)
    )
    assert read("logged-v0").observation_space == Dict(direction=Discrete(4))
    assert "observations/mission (not numbers)" in caplog.text


def test_any_of_its_main_paths_names_the_data_set(cli):
    collect(pendulum(), "team/logged-v0")
    whole = read("team/logged-v0")
    shutil.copy("team/logged-v0/data/main_data.hdf5", "alone.hdf5")
    within = ("data", "data/main_data.hdf5", "data/metadata.json")
    for path in ("alone.hdf5", *(f"team/logged-v0/{each}" for each in within)):
        np.testing.assert_array_equal(read(path).observations, whole.observations)
        np.testing.assert_array_equal(read(path).starts, whole.starts)
    np.testing.assert_array_equal(read_observations(Path("team/logged-v0")), whole.observations)
    cli("student", "--dataset", "team").refused("Name one of them: logged-v0")


def test_the_layout_of_minari_0_4_is_read():
    data, steps = read(make.HERE / "minari-0.4"), make.steps()
    expected = np.hstack([steps["goal"].reshape(-1, 4), steps["state"]])
    np.testing.assert_array_equal(data.observations, expected)
    assert data.action_map.space == Box(-1, 1, (2,)) and data.starts.sum() == 3


def test_its_environment_is_made_with_its_numbers_and_stock_wrappers():
    env = gymnasium.wrappers.FrameStackObservation(pendulum(g=5.0), 2)
    dataset = collect(gymnasium.wrappers.RecordEpisodeStatistics(env))
    for source in (source_of(), source_of(env="Pendulum-v1")):
        assert source.kwargs == {"g": 5.0, "max_episode_steps": 6}
        made, episode = source.make(), dataset[1]
        made.reset(seed=1)
        np.testing.assert_array_equal(made.step(episode.actions[0])[0], episode.observations[1])


def test_no_code_that_it_names_is_imported(caplog):
    caplog.set_level(logging.INFO)
    sys.path.insert(0, str(Path.cwd()))
    Path("trap.py").write_text("raise SystemExit('imported')")
    collect(pendulum())
    original = Path("logged-v0/data/metadata.json").read_text()
    edit_spec(entry_point="trap:Env")
    assert source_of().name == "Pendulum-v1"
    wrapper = {"name": "ClipAction", "entry_point": "trap:ClipAction", "kwargs": {}}
    for changes, words in [
        ({"id": "trap:Pendulum-v1"}, "is not registered"),
        ({"id": "trap.py:make"}, "is not registered"),
        ({"id": "Maze-v0"}, "--env PACKAGE:Maze-v0"),
        ({"kwargs": {"g": "trap:g"}}, "--set env_kwargs.g=VALUE"),
        ({"kwargs": {"mass": 2}}, "takes no argument mass"),
        ({"additional_wrappers": [wrapper]}, "wrapped in ClipAction"),
        ({"id": "CartPole-v1"}, "the data set has Box(3)"),
    ]:
        Path("logged-v0/data/metadata.json").write_text(original)
        edit_spec(**changes)
        caplog.clear()
        assert source_of() is None and words in caplog.text
        assert source_of(env="Pendulum-v1").name == "Pendulum-v1"


def test_a_spoilt_data_set_is_named(cli, caplog):
    collect(pendulum(), "short-v0", data_format="arrow")
    shutil.rmtree("short-v0/data/1")
    assert read("short-v0").starts.sum() == 2 and "2 of the 3 episodes" in caplog.text
    file = "short-v0/data/2/part-0.arrow"
    table = pa.ipc.open_file(Path(file).read_bytes()).read_all()
    packed = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(file, table.schema, options=packed) as writer:
        writer.write(table)
    cli("student", "--dataset", "short-v0").refused("2/part-0.arrow is a compressed")
    collect(pendulum())
    shutil.copy("logged-v0/data/main_data.hdf5", "other.hdf5")
    with h5py.File("logged-v0/data/main_data.hdf5", "a") as main:
        main["episode_3"] = h5py.ExternalLink(str(Path("other.hdf5").absolute()), "episode_0")
    cli("student", "--dataset", "logged-v0").refused("episode_3 is a link")
    with h5py.File("logged-v0/data/main_data.hdf5", "a") as main:
        del main["episode_1/actions"]
    cli("student", "--dataset", "logged-v0").refused("episode_1 has no 'actions'")


def test_a_heap_on_which_hdf5_would_hang_is_refused(cli):
    content = bytearray((make.HERE / "minari-0.4/data/main_data.hdf5").read_bytes())
    entry = content.index(b"GCOL") + 16
    content[entry : entry + 16] = bytes(16)
    Path("old.hdf5").write_bytes(content)
    cli("student", "--dataset", "old.hdf5").refused("old.hdf5 is damaged", "heap")


def test_a_vast_one_hot_space_is_refused(cli):
    storage = MinariStorage.new(Path("vast").absolute(), Discrete(4_000_000), Discrete(2))
    zeros = [0] * 1000
    flags = {"rewards": zeros, "terminations": zeros, "truncations": zeros}
    storage.update_episodes([EpisodeBuffer(observations=[*zeros, 0], actions=zeros, **flags)])
    cli("student", "--dataset", "vast").refused("limit of 1,100 times its size")


def swing(observation):
    return np.float32([np.tanh(observation[1] - observation[2] / 4)])


@pytest.mark.slow
def test_its_student_is_that_of_our_recording_and_resumes():
    short = {"env_kwargs": {"max_episode_steps": 6}}
    record(swing, "ours.npz", "Pendulum-v1", episodes=8, seed=40, settings=short)
    collect(pendulum(), episodes=8, act=swing, seed=40)
    options = {"steps": 768, "settings": QUICK | {"log.checkpoint_seconds": 0}}
    ours = distill.train_student(dataset="ours.npz", out="ours", **options)
    theirs = distill.train_student(dataset="logged-v0", out="theirs", **options)
    assert_same_weights(ours, theirs)
    assert theirs.summary["return_mean"] == ours.summary["return_mean"]
    with pytest.raises(ZeroDivisionError):
        distill.train_student(dataset="logged-v0", out="cut", callback=crash_at(2), **options)
    assert_same_run(distill.resume("cut"), theirs)


@pytest.mark.slow
def test_minari_replays_what_record_wrote(cli):
    short = ["--set", "env_kwargs.max_episode_steps=10", "--env", "CartPole-v1", "--json"]
    Path("lean.py").write_text("def act(observation):\n    return 1\n")
    flags = ["record", "lean.py:act", "--episodes", 11, *short, "--out", "team/lean-v0"]
    steps = cli(*flags).json["steps"]
    assert list(minari.list_local_datasets()) == ["team/lean-v0"]
    dataset = minari.load_dataset("team/lean-v0")
    env, endings = dataset.recover_environment(), set()
    assert (dataset.total_episodes, dataset.total_steps) == (11, steps)
    for episode, about in zip(
        dataset, dataset.storage.get_episode_metadata(range(11)), strict=True
    ):
        np.testing.assert_array_equal(env.reset(seed=about["seed"])[0], episode.observations[0])
        replayed = [env.step(action)[:4] for action in episode.actions]
        stored = episode.observations[1:], episode.rewards, episode.terminations
        np.testing.assert_equal(replayed, list(zip(*stored, episode.truncations, strict=True)))
        endings.add(replayed[-1][2:])
    assert len(endings) > 1
    assert source_of("team/lean-v0").kwargs == {"max_episode_steps": 10}


@pytest.mark.slow
@pytest.mark.parametrize("space", [NESTED, PICTURE, Dict(picture=PICTURE, speed=Box(-1, 1))])
def test_record_keeps_each_observations_type(space):
    options = {"env": lambda: Sampler(space), "episodes": 2, "seed": 0, "threads": 1}
    record(lambda observation: 2, "ours-v1", **options)
    ours = minari.load_dataset("ours-v1")
    theirs = collect(Sampler(space), episodes=2, jpeg_encoding=False)
    assert ours.observation_space == space and ours.env_spec is None
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_equal(one.observations, other.observations)
        assert space.contains(row_of(one.observations, 0))
    if space is PICTURE:
        record(lambda observation: 2, "ours.npz", **options)
        assert np.load("ours.npz")["observations"].dtype == np.uint8
        frames = read_recording(Path("ours.npz")).data.observations
        np.testing.assert_array_equal(frames, flattened(theirs, space))


def test_record_replaces_only_its_own_data_set():
    def write(name, **options):
        record("pretrained:Pendulum-v1", name, episodes=1, **options)

    write("ours-v0")
    Path("ours-v0/notes.txt").write_text("mine")
    write("ours-v0")
    minari.load_dataset("ours-v0").storage.update_metadata({"algorithm_name": "mine"})
    collect(Sampler(), "theirs-v0")
    Path("folder-v0/notes").mkdir(parents=True)
    Path("file-v0").touch()
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for name in ("ours-v0", "theirs-v0", "folder-v0", "file-v0"):
        with pytest.raises(distill.InputError, match="Choose another name"):
            write(name)
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    write("ours-v0", overwrite=True)
    assert Path("ours-v0/notes.txt").read_text() == "mine"
