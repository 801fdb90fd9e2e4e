"""Compiling a user's MJCF, and telling later whether it is still the same model."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from distill.errors import InputError, did_you_mean
from distill.files import MIB, check_readable
from distill.robots.mujoco_messages import log_mujocos_warnings

_MAX_BYTES = 64 * MIB
# What decides the physics and the sensors' readings. Colours, names and comments do not.
_FIELDS = {
    "body": "parentid mocapid pos quat mass inertia ipos gravcomp",
    "jnt": "type pos axis limited range margin stiffness actfrclimited actfrcrange solref solimp",
    "dof": "armature damping frictionloss",
    "geom": "bodyid type size pos quat friction solref solimp margin gap priority contype "
    "conaffinity condim",
    "pair": "geom1 geom2 dim friction solref solimp margin",
    "exclude": "signature",
    "eq": "type obj1id obj2id active0 data solref solimp",
    "tendon": "num limited range stiffness damping frictionloss lengthspring",
    "wrap": "objid prm",
    "actuator": "trnid gear gainprm biasprm dynprm ctrllimited ctrlrange forcelimited forcerange "
    "armature damping delay",
    "site": "bodyid pos quat size",
    "sensor": "objid refid dim cutoff",
    "key": "qpos mpos mquat",
    "hfield": "size data",
}
_OPTIONS = "timestep gravity wind density viscosity iterations ls_iterations impratio tolerance"
_KINDS = {
    **{"body": "bodies", "jnt": "joints", "dof": "joints", "key": "keyframes", "wrap": "tendons"},
    **{"pair": "contacts", "exclude": "contacts", "eq": "equalities"},
}


def compiled(xml: str | Path, what: str) -> Any:
    """The MjModel of a file or of MJCF text. `what` begins an error's message."""
    path = None if isinstance(xml, str) and "<" in xml else Path(xml)
    with loading(path, what):
        spec = mujoco.MjSpec.from_file(str(path)) if path else mujoco.MjSpec.from_string(xml)
        model = spec.compile()
        model.names.decode()  # or the first look at a name would fail
        return model


@contextmanager
def loading(path: Path | None, what: str) -> Iterator[None]:
    """Around parsing and compiling a model, so that any failure names its cause."""
    if path is not None:
        if not path.is_file():
            state = "is not a file" if path.exists() else "does not exist"
            raise InputError(f"{what}: {path} {state}.{_nearest_file(path.name, path.parent)}")
        check_readable(path, _MAX_BYTES)
    log_mujocos_warnings()
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(
            f"{what}: {path or 'it'}, or a file that it includes, has names that are not in UTF-8, "
            "which MuJoCo needs. Save it as UTF-8."
        ) from None
    except (ValueError, mujoco.FatalError) as error:
        cause = " ".join(str(error)[:400].split()).removeprefix("Error: ")
        missing = re.search(r"opening file '(.*?)'", cause)
        hint = _nearest_file(Path(missing[1]).name, path.parent) if missing and path else ""
        if "decoder" in cause and path and path.suffix not in (".xml", ".urdf"):
            hint = " Its name must end in .xml or .urdf; a xacro file must first be expanded."
        raise InputError(f"{what}: MuJoCo cannot load {path or 'it'}: {cause}.{hint}") from None


def checksums(model: Any) -> dict[str, int]:
    """One for each kind of element. Rounding, and names for enums, keep them alike everywhere."""
    opt, numbers = model.opt, dict[str, list[Any]]()
    numbers["options"] = [getattr(opt, name) for name in _OPTIONS.split()]
    for prefix, names in _FIELDS.items():
        fields = [getattr(model, f"{prefix}_{name}") for name in names.split()]
        numbers.setdefault(_KINDS.get(prefix, f"{prefix}s"), []).extend(fields)
    flags = (mujoco.mjtDisableBit, opt.disableflags), (mujoco.mjtEnableBit, opt.enableflags)
    enums = {
        "options": [
            *(mujoco.mjtIntegrator(opt.integrator), mujoco.mjtCone(opt.cone)),
            mujoco.mjtSolver(opt.solver),
            *(kind(1 << bit) for kind, bits in flags for bit in range(31) if bits >> bit & 1),
        ],
        "sensors": [mujoco.mjtSensor(each) for each in model.sensor_type],
        "actuators": [mujoco.mjtDyn(each) for each in model.actuator_dyntype],
    }
    found = {}
    for kind, fields in numbers.items():
        rounded = np.hstack([np.ravel(each) for each in fields]).astype("<f8").round(7) + 0.0
        words = " ".join(each.name for each in enums.get(kind, ()))
        found[f"the model's {kind}"] = zlib.crc32(rounded.tobytes() + words.encode())
    return found


def _nearest_file(name: str, folder: Path) -> str:
    files = [each for pattern in ("*", "*/*") for each in folder.glob(pattern)][:10_000]
    by_name = {each.name: each for each in files if each.is_file()}
    if name in by_name:
        return f" There is one at {by_name[name]}."
    return (
        did_you_mean(name, by_name) or " Check the path, which is relative to the file that has it."
    )
