import numpy as np
import pytest

from distill.envs.atari_vector import AtariEnvs
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.errors import InputError

FRAMES = {"name": "AtariPreprocessing", "noop_max": 0}
STACK = {"name": "FrameStackObservation", "stack_size": 3}
GAME = "BreakoutNoFrameskip-v4"


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrappers",
    [
        (FRAMES, STACK),
        (FRAMES | {"screen_size": 60, "frame_skip": 3}, STACK | {"padding_type": "zero"}),
    ],
)
def test_the_vector_environment_gives_gymnasiums_frames_across_episodes(wrappers):
    source, rng = EnvSource(GAME, wrappers=wrappers), np.random.default_rng(0)
    with make_envs(source, 1) as ours, make_envs(source, 1, backend="serial") as gymnasiums:
        assert isinstance(ours, AtariEnvs) and not isinstance(gymnasiums, AtariEnvs)
        np.testing.assert_array_equal(ours.reset([1]), gymnasiums.reset([1]))
        after_the_end = 0
        while after_the_end < 5:
            actions = rng.integers(4, size=1)
            step, due = ours.step(actions), gymnasiums.step(actions)
            for field in ("observations", "rewards", "terminated", "truncated"):
                np.testing.assert_array_equal(getattr(step, field), getattr(due, field))
            after_the_end += bool(after_the_end or step.terminated[0])


@pytest.mark.slow
def test_a_seed_repeats_an_episode_in_any_copy():
    source = EnvSource("SpaceInvadersNoFrameskip-v4", wrappers=("AtariPreprocessing",))

    def played(envs, seeds):
        envs.reset(seeds)
        return [envs.step(np.ones(len(seeds), int)).observations for _ in range(40)][-1]

    with make_envs(source, 2, threads=2) as envs:
        first = played(envs, [2**40, 7])
        np.testing.assert_array_equal(played(envs, [7, 2**40]), first[::-1])
    assert (first[0] != first[1]).any()


@pytest.mark.parametrize(
    ("name", "wrappers"),
    [
        (GAME, ("AtariWrapper",)),
        (GAME, (FRAMES | {"grayscale_obs": False},)),
        (GAME, (FRAMES, STACK, "ClipReward")),
        ("ALE/Breakout-v5", (FRAMES,)),
    ],
)
def test_it_is_not_used_where_its_frames_would_differ(name, wrappers):
    assert not AtariEnvs.reproduces(EnvSource(name, wrappers=wrappers))


@pytest.mark.slow
def test_frames_that_are_skipped_twice_are_refused_unless_that_is_asked_for():
    wrappers = "AtariWrapper", "RecordEpisodeStatistics"
    with pytest.raises(InputError, match=r"skips frames itself.*env_kwargs\.frameskip=4"):
        make_envs(EnvSource("ALE/Breakout-v5", wrappers=wrappers), 1)
    for name, kwargs in ((GAME, {}), ("ALE/Breakout-v5", {"frameskip": 4})):
        with make_envs(EnvSource(name, kwargs=kwargs, wrappers=wrappers), 1) as envs:
            assert envs.observation_space.shape == (4, 84, 84)
