"""Seeing a policy act: in a video file, or in a window."""

import logging
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import gymnasium
import mujoco
import numpy as np
from gymnasium.vector import VectorEnv

from distill.arrays import Array
from distill.envs.base import Envs
from distill.envs.disturbances import DisturbedEnvs
from distill.envs.source import EnvSource
from distill.envs.vector import SerialEnvs, VectorEnvs
from distill.errors import InputError
from distill.evaluation.play import Player, before_each_step, play, policy_player
from distill.extras import require
from distill.files import prepare_output, replacing
from distill.runs.folder import VIDEOS, Run
from distill.settings.schema import EvalSettings
from distill.training.loop import Callback, Iteration, Loop
from distill.training.progress import passes_multiple

log = logging.getLogger(__name__)

_GL_PROBE = "import mujoco; mujoco.GLContext(8, 8).make_current()"


class Screen(NamedTuple):
    """One environment that can be drawn."""

    envs: Envs  # to step it
    vector: VectorEnv

    @property
    def fps(self) -> float:
        return float(self.vector.metadata.get("render_fps") or 30)

    def frame(self) -> Array:
        frames = self.vector.render()
        frame = np.asarray(None if frames is None else frames[0])
        if frame.shape[2:] != (3,):
            raise InputError("the environment's render() must return an RGB array [h, w, 3].")
        return np.ascontiguousarray(frame, np.uint8)


def check_video_path(path: Path) -> None:
    prepare_output(path, (".mp4", ".gif", ".webm"))
    require("imageio_ffmpeg", "video", "--video")


def record_video(source: EnvSource, player: Player, settings: EvalSettings, path: Path) -> None:
    """Write a video of the first evaluation episode."""
    check_video_path(path)
    log.info("Recording a video of the first episode.")
    with rendering(source) as screen, video_file(path, screen.fps) as add_frame:
        player = before_each_step(player, lambda: add_frame(screen.frame()))
        play(screen.envs, player, 1, settings.seed, settings.max_steps)


def video_callback(source: EnvSource, loop: Loop, run: Run) -> Callback:
    """A callback that writes a video of the policy every `log.video_every` steps."""
    before, policy, settings = loop.progress.steps, loop.method.policy, loop.settings

    def record_if_due(iteration: Iteration) -> None:
        nonlocal before
        if passes_multiple(before, iteration.steps, settings.log.video_every):
            player = policy_player(policy, loop.engine.forward(policy))
            player = before_each_step(player, loop.engine.group.heartbeat)
            path = run.path / VIDEOS / f"{iteration.steps}.mp4"
            record_video(source, player, settings.eval, path)
        before = iteration.steps

    return record_if_due


def check_video(source: EnvSource) -> None:
    """Refuse, before training, an environment that cannot be recorded."""
    require("imageio_ffmpeg", "video", "log.video_every")
    with rendering(source) as screen:
        screen.envs.reset([0])
        screen.frame()


def show_window(source: EnvSource, player: Player, settings: EvalSettings) -> None:
    if not _has_display():
        raise InputError("--render needs a display, and there is none. Use --video FILE.mp4.")
    with rendering(source, "human") as screen:
        play(screen.envs, player, 1, settings.seed, settings.max_steps)


@contextmanager
def rendering(source: EnvSource, mode: str = "rgb_array") -> Iterator[Screen]:
    if not _has_display():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # pygame's
    env = source.make(render_mode=mode, num_envs=1)
    if isinstance(env, VectorEnv):
        envs = VectorEnvs(source.name, env, borrowed=env is source.given)
    else:
        envs = SerialEnvs(EnvSource(source.name, given=lambda: env), 1)
    with envs:
        if env.render_mode != mode:
            raise InputError(
                f"{source.name} does not render as {mode!r}. "
                "Let its class or function take a `render_mode` argument."
            )
        renderer = getattr(env.unwrapped, "mujoco_renderer", None)
        if renderer:
            if not _has_display():
                os.environ["MUJOCO_GL"] = os.environ.get("MUJOCO_GL") or _offscreen_backend()
            if renderer.camera_id in (None, -1):  # a free camera, which a runner soon leaves
                renderer.camera_id = mujoco.mj_name2id(
                    renderer.model, mujoco.mjtObj.mjOBJ_CAMERA, "track"
                )
        try:
            disturbed = source.disturbances and DisturbedEnvs(envs, source.disturbances)
            yield Screen(disturbed or envs, envs.vector)
        except gymnasium.error.DependencyNotInstalled as error:
            raise InputError(f"cannot render {source.name}: {error}") from None


@contextmanager
def video_file(path: Path, fps: float) -> Iterator[Callable[[Array], None]]:
    ffmpeg, kind = require("imageio_ffmpeg", "video", "--video"), path.suffix[1:].lower()
    codec, pixels = {
        "mp4": ("libx264", "yuv420p"),
        "webm": ("libvpx-vp9", "yuv420p"),
        "gif": ("gif", "rgb8"),
    }[kind]
    with replacing(path) as partial, ExitStack() as writers:
        writer = None

        def add_frame(frame: Array) -> None:
            nonlocal writer
            if writer is None:
                writer = ffmpeg.write_frames(
                    str(partial.resolve()),
                    frame.shape[1::-1],
                    fps=fps,
                    codec=codec,
                    pix_fmt_out=pixels,
                    macro_block_size=2,
                    ffmpeg_log_level="error",
                    output_params=["-f", kind],
                )
                writers.enter_context(closing(writer)).send(None)
            writer.send(frame)

        yield add_frame


def _has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


@cache
def _offscreen_backend() -> str:
    """EGL or OSMesa. Each is tried in a subprocess, since a failure leaves OpenGL unusable."""
    for backend in ("egl", "osmesa"):
        environment = os.environ | {"MUJOCO_GL": backend, "PYOPENGL_PLATFORM": backend}
        probe = [sys.executable, "-c", _GL_PROBE]
        if subprocess.run(probe, env=environment, capture_output=True).returncode == 0:
            return backend
    raise InputError(
        "MuJoCo needs EGL or OSMesa to draw without a display. "
        "On Debian or Ubuntu: apt-get install libosmesa6"
    )
