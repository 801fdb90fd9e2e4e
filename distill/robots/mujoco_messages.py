"""MuJoCo's warnings, which it would print for every simulation, and append to MUJOCO_LOG.TXT."""

import logging
import re

import mujoco

log = logging.getLogger(__name__)

_logged: set[str] = set()


def log_mujocos_warnings() -> None:
    """Each kind once, unless the user has a handler of their own.

    The handler stays: a process has only one, and MuJoCo aborts if it is swapped while in use.
    """
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_log_once)


def _log_once(message: str) -> None:
    kind = re.sub(r"[-\d.]+", "", message)
    # Gymnasium's own models use deprecated attributes, which its users cannot change.
    if kind not in _logged and "deprecated" not in message:
        _logged.add(kind)
        log.warning("MuJoCo: %s", message)
