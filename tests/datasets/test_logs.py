"""Logs in HDF5 and Parquet, LeRobot's among them, and their column names in other files."""

import io
import logging
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from PIL import Image

import distill
from distill.datasets.user_data import read_observations, read_user_data
from distill.methods.motion.reference import read_motion
from distill.settings.schema import DatasetSettings
from tests.datasets.libraries import make
from tests.helpers import QUICK

STEPS = make.steps()
STATE, GOAL, ACTION = STEPS["state"], STEPS["goal"].reshape(12, 4), STEPS["action"]
EPISODE = np.repeat(range(3), make.LENGTHS)
FRAME = np.concatenate([np.arange(length) for length in make.LENGTHS])
STARTS, ENDS = FRAME == 0, np.roll(FRAME == 0, -1)
MOTORS = Box(-1, 1, (2,))
LEROBOT = [make.HERE / "lerobot-v2.1", make.HERE / "lerobot-v3.0"]


def read(path, space=None, time_limit=None, **settings):
    spaces = None if space is None else (space, MOTORS)
    return read_user_data(Path(path), DatasetSettings(**settings), spaces, time_limit)[0]


def assert_steps(data, observations=STATE, starts=STARTS):
    np.testing.assert_array_equal(data.observations, observations)
    np.testing.assert_allclose(data.actions, ACTION, atol=1e-6)
    np.testing.assert_array_equal(data.starts, starts)


def save(name, columns):
    """Arrays by name, in the format of the suffix. In a CSV each number has a column: NAME.0."""
    if name.endswith(".npz"):
        np.savez(name, **columns)
    elif name.endswith(".hdf5"):
        with h5py.File(name, "w") as file:
            file.update(columns)
    elif name.endswith(".parquet"):
        pq.write_table(pa.table({key: each.tolist() for key, each in columns.items()}), name)
    else:
        header = [
            key if each.ndim == 1 else ",".join(f"{key}.{i}" for i in range(each.shape[1]))
            for key, each in columns.items()
        ]
        rows = np.column_stack(list(columns.values()))
        np.savetxt(name, rows, "%.9g", ",", header=",".join(header), comments="")
    return name


def test_d4rls_file_gives_its_observations_alone(caplog):
    caplog.set_level(logging.INFO)
    assert_steps(read(make.HERE / "d4rl.hdf5"))
    assert "Unused: infos/goal, rewards" in caplog.messages


@pytest.mark.parametrize("root", LEROBOT)
def test_lerobots_data_set_is_read_and_its_cameras_are_named(root, caplog):
    caplog.set_level(logging.INFO)
    for path in (root, root / "data", root / "meta/info.json"):
        assert_steps(read(path), np.hstack([GOAL, STATE]))
    assert "observation.images.top (video)" in caplog.text and "WARNING" not in caplog.text
    assert "observation.images.wrist (pictures)" in caplog.text
    first = read(min(root.rglob("*.parquet")), observations="observation.state")
    np.testing.assert_array_equal(first.observations[:5], STATE[:5])
    pictures = read(root, observations="observation.images.wrist")
    assert_steps(pictures, STEPS["picture"].reshape(12, -1))
    assert pictures.observation_space == Box(0, 255, (8, 8, 3), np.uint8)
    simulated = Dict(agent_pos=Box(-1, 1, (3,)), pixels=Dict(wrist=pictures.observation_space))
    assert_steps(read(root, simulated), np.hstack([STATE, pictures.observations]))
    with pytest.raises(distill.InputError, match=r"not read: observation.images.top \(video\)"):
        read(root, observations="observation.images")
    with pytest.raises(distill.InputError, match=r"Did you mean observation\.state"):
        read(root, observations="observation.stat")


@pytest.mark.slow
def test_a_student_of_lerobots_observes_joints_by_name():
    settings = QUICK | {"dataset.observations": "observation.state"}
    run = distill.train_student(dataset=LEROBOT[1], without="elbow", steps=256, settings=settings)
    policy = distill.load_policy(run)
    assert (policy.predict([1.0, 0, 1])[0] == policy.predict([1.0, 9, 1])[0]).all()


def test_lerobots_own_faults_are_named(cli):
    shutil.copytree(LEROBOT[0], "robot")
    Path("robot/data/chunk-000/episode_000001.parquet").write_text("version https://git-lfs")
    cli("student", "--dataset", "robot").refused("episode_000001.parquet", "git lfs pull")
    shutil.rmtree("robot/data")
    cli("student", "--dataset", "robot").refused("no Parquet files")
    Path("robot/meta/info.json").write_text('{"codebase_version": "v4.0"}')
    cli("student", "--dataset", "robot").refused("v4.0", "up to v3")


@pytest.mark.parametrize("suffix", [".csv", ".npz", ".hdf5", ".parquet"])
def test_each_formats_names_work_in_every_file(suffix):
    name, order = f"log{suffix}", np.random.default_rng(0).permutation(12)
    d4rl = {"observations": STATE, "next_observations": STATE + 1, "actions": ACTION}
    d4rl |= {"terminals": ENDS & (EPISODE == 1), "timeouts": ENDS & (EPISODE != 1)}
    assert_steps(read(save(name, d4rl | {"rewards": FRAME, "infos/qpos": GOAL})))
    lerobot = {"observation.state": STATE, "action": ACTION, "timestamp": FRAME / 10}
    lerobot |= {"episode_index": EPISODE, "frame_index": FRAME, "next.done": FRAME > 1}
    assert_steps(read(save(name, lerobot | {"index": np.arange(12), "task_index": FRAME * 0})))
    assert_steps(read(save(name, {key: each[order] for key, each in lerobot.items()})))
    minari = {"observations/state": STATE, "observations/Goal": GOAL, "observations/gear": EPISODE}
    minari |= {"actions": ACTION, "terminations": d4rl["terminals"], "truncations": ENDS}
    space = Dict(state=Box(-1, 1, (3,)), Goal=Box(-1, 1, (2, 2)), gear=Discrete(3))
    assert_steps(read(save(name, minari), space), np.hstack([GOAL, np.eye(3)[EPISODE], STATE]))
    plain = {"x": STATE[:, 0], "y": STATE[:, 1], "z": STATE[:, 2], "reward": FRAME, "done": ENDS}
    assert_steps(read(save(name, plain | {"action_1": ACTION[:, 1], "action_0": ACTION[:, 0]})))
    assert_steps(read(name, observations="z,x"), STATE[:, [2, 0]])
    flat = {f"obs.{i}": STATE[:, i] for i in range(3)} | {"action": ACTION, "done": ENDS}
    assert_steps(read(save(name, flat), Tuple([Box(-1, 1, (2,)), Box(-1, 1, (1,))])))


@pytest.mark.parametrize("name", ["log.npz", "log.hdf5"])
def test_each_episodes_last_observation_is_left_out(name):
    longer = np.insert(STATE, np.cumsum(make.LENGTHS), 9, axis=0)
    assert_steps(read(save(name, {"observations": longer, "actions": ACTION, "dones": ENDS})))


def test_a_table_may_name_a_cameras_files_and_may_not_hold_lists(cli):
    Path("t.csv").write_text("observation.state.0,observation.images.top,action\n1,a.mp4,0.5\n")
    assert read("t.csv").observations.tolist() == [[1]]
    Path("t.csv").write_text("index,frame_index,observation.state,action\n0,0,[1 2],0.5\n")
    cli("student", "--dataset", "t.csv").refused("its own column")


def test_d4rls_unmarked_time_limits_are_found():
    columns = {"observations": STATE, "actions": ACTION, "terminals": np.arange(12) == 7}
    assert_steps(read(save("old.hdf5", columns), time_limit=5))
    following = np.where(ENDS[:, None], 9, np.roll(STATE, -1, axis=0))
    assert_steps(read(save("old.hdf5", columns | {"next_observations": following})))


@pytest.mark.parametrize("suffix", [".hdf5", ".parquet"])
def test_a_folders_files_are_joined_in_the_order_of_their_numbers(suffix, cli):
    Path("logs").mkdir()
    Path(f"logs/._run9{suffix}").write_text("macOS")
    for number, rows in zip((9, 10, 11), make.episodes(), strict=True):
        save(f"logs/run{number}{suffix}", {"obs": STATE[rows], "action": ACTION[rows]})
    assert_steps(read("logs"))
    save(f"logs/run12{suffix}", {"obs": GOAL, "action": ACTION})
    cli("student", "--dataset", "logs").refused("run12", "4 numbers", "run9")
    save(f"logs/run12{suffix}", {"obs": STATE})
    cli("student", "--dataset", "logs").refused("run12", "has no 'action'")
    Path(f"logs/run12{suffix}").write_bytes(Path(f"logs/run9{suffix}").read_bytes()[:-99])
    cli("student", "--dataset", "logs").refused("run12", "damaged")


def test_no_way_out_of_an_hdf5_file_is_followed(cli, caplog):
    caplog.set_level(logging.INFO)
    save("other.hdf5", {"group/secret": STATE})
    STATE.tofile("raw.bin")
    layout = h5py.VirtualLayout(STATE.shape, "f4")
    layout[:] = h5py.VirtualSource("other.hdf5", "group/secret", STATE.shape)
    with h5py.File(
        save("log.hdf5", {"inside": STATE, "actions": ACTION, "dones": ENDS}), "a"
    ) as file:
        file["linked"] = h5py.ExternalLink("other.hdf5", "group/secret")
        file["door"] = h5py.ExternalLink("other.hdf5", "group")
        file["soft"] = h5py.SoftLink("/door/secret")
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("raw", STATE.shape, "f4", external=[("raw.bin", 0, STATE.nbytes)])
        file["observations"] = h5py.SoftLink("/inside")
        for name in ("linked", "soft", "virtual", "raw"):
            np.testing.assert_array_equal(file[name], STATE)  # h5py would follow each
    assert_steps(read("log.hdf5"))
    assert caplog.text.count("(kept in another file)") == 5
    for name in ("linked", "soft", "virtual", "raw"):
        flags = ["--dataset", "log.hdf5", "--set", f"dataset.observations={name}"]
        cli("student", *flags).refused(name, "another file")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shape": (10**10, 3), "chunks": (10**8, 3)}, "1,100 times its size"),
        ({"shape": (10**6, 3), "chunks": (1, 1)}, "never written"),
        ({"shape": (12, 3), "maxshape": (None, 3), "chunks": (10**8, 3)}, "1,100 times its size"),
        ({"shape": (12, 3), "compression": 32001, "allow_unknown_filter": True}, "plug-in"),
        ({"data": np.where(STATE > 0.99, np.nan, STATE)}, "observations[1, 2] is nan"),
        ({"data": STATE[:-1]}, "11 rows, and actions has 12"),
    ],
)
def test_a_bad_hdf5_array_is_refused(options, words, cli):
    with h5py.File(save("log.hdf5", {"actions": ACTION}), "a") as file:
        file.create_dataset("observations", dtype="f4", **options)
    cli("student", "--dataset", "log.hdf5").refused("log.hdf5", words)


def test_groups_that_hold_themselves_are_refused(cli):
    with h5py.File(save("log.hdf5", {"actions": ACTION, "obs/x": STATE}), "a") as file:
        file["obs/again"] = file["obs"]
    cli("student", "--dataset", "log.hdf5").refused("32 deep")


def test_an_array_of_many_chunks_is_read_whole():
    rows = np.arange(9000, dtype=np.float32).reshape(-1, 3)
    with h5py.File("log.hdf5", "w") as file:
        file.create_dataset("motion", data=rows, chunks=(2, 2), compression="lzf")
    np.testing.assert_array_equal(read_observations(Path("log.hdf5")), rows)


def test_a_bad_parquet_column_is_refused(cli):
    def picture(side, kind="PNG"):
        Image.new("L", (side, side)).save(file := io.BytesIO(), kind)
        return file.getvalue()

    repeated = pa.DictionaryArray.from_arrays([0] * 2000, [picture(1000)]).dictionary_decode()
    for words, column in {
        "different lengths": [[1.0], [1.0, 2.0]],
        "missing values": [[1.0], [None]],
        "not numbers": ["a", "b"],
        "no PNG or JPEG": [picture(8, "TIFF")] * 2,
        "Save all at one size": [picture(8), picture(9)],
        "limit of 4,194,304 numbers": [picture(2100)],
        "1,100 times its size": repeated,
    }.items():
        pq.write_table(pa.table({"obs": column, "action": [0.5] * len(column)}), "log.parquet")
        cli("student", "--dataset", "log.parquet").refused("log.parquet", words)


def test_a_parquet_file_is_refused_before_it_is_unpacked(cli, monkeypatch):
    monkeypatch.setattr("distill.datasets.logs._ALWAYS_ALLOWED", 0)  # or the test would be slow
    zeros = pa.FixedSizeListArray.from_arrays(np.zeros(10**6), 10**5)
    pq.write_table(pa.table({"obs": zeros, "action": np.zeros(10)}), "log.parquet")
    cli("student", "--dataset", "log.parquet").refused("1,100 times its size")


def test_a_missing_extra_is_named(cli, monkeypatch):
    for module in ("h5py", "pyarrow.parquet"):
        monkeypatch.setitem(sys.modules, module, None)
    for path in (make.HERE / "d4rl.hdf5", make.HERE / "minari-0.4", LEROBOT[0]):
        cli("student", "--dataset", path).refused("pip install h5py pyarrow")
    cli("record", "pretrained:CartPole-v1", "--out", "a-v0").refused("pip install h5py pyarrow")


def test_reference_motion_comes_from_a_logs_observations():
    frames = np.arange(12, dtype=np.float32).reshape(6, 2)
    with h5py.File("walk.hdf5", "w") as file:
        file["observations"] = frames
    np.testing.assert_array_equal(read_motion(Path("walk.hdf5"))[0], frames)


def test_pictures_keep_their_shape_and_are_laid_out_as_the_environments():
    pictures = np.random.default_rng(0).integers(256, size=(6, 8, 10, 3), dtype=np.uint8)
    spaces = Box(0, 255, (8, 10, 3), np.uint8), Discrete(2)

    def read(observations, spaces):
        np.savez("log.npz", observations=observations, actions=np.arange(6) % 2)
        return read_user_data(Path("log.npz"), DatasetSettings(), spaces)[0]

    assert read(pictures, None).observation_space == spaces[0]
    for stored in (pictures, pictures.transpose(0, 3, 1, 2), pictures.reshape(6, -1)):
        np.testing.assert_array_equal(read(stored, spaces).observations, pictures.reshape(6, -1))
    for stored, words in ((pictures.swapaxes(1, 2), "has the shape"), (pictures / 255, "bytes")):
        with pytest.raises(distill.InputError, match=words):
            read(stored, spaces)
