"""Bringing what earlier releases stored into today's form. Nothing else knows their layouts.

Policies, checkpoints and recordings state their format version. config.toml and summary.json do
not, so their age shows in the keys that they lack. Files on disk change only when a run trains on.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from distill import user_code
from distill.arrays import Tree
from distill.settings.schema import NO_BUDGET, Settings, ShrinkSettings, StudentSettings, Table
from distill.storage import stored_value
from distill.stored_paths import is_missing
from distill.trees import map_texts, texts_in

# Version 1 scored from random actions, and had no setting for that.
_SETTINGS_OF_VERSION_1: Table = {"eval.floor": "random"}
# A search without these settings was bounded by its time alone, and kept all of its inputs.
_SEARCH_BY_THE_CLOCK: Table = {"shrink.budget": NO_BUDGET, "shrink.choose_inputs": False}
_SEARCH_WITH_PLAIN_FALLS: Table = {"shrink.fall_penalty": 0.0, "shrink.fall_gamma": 0.0}
_NO_GLITCHES = {"largest": 0.0, "seen": 0, "huge": 0, "rollouts_with_huge": 0}


def migrate_settings(stored: Table, kind: type[Settings]) -> Table:
    """A run's config.toml, by dotted key, with what the run did where it lacks a setting."""
    settings = _SETTINGS_OF_VERSION_1 | stored
    if kind is ShrinkSettings:
        settings.setdefault("finetune.steps", 0)
        settings = _SEARCH_BY_THE_CLOCK | _SEARCH_WITH_PLAIN_FALLS | settings
    if issubclass(kind, StudentSettings):
        settings.setdefault("robust.enabled", False)
    return _on_flat_ground(settings)


def _on_flat_ground(settings: Table) -> Table:
    """Before version 3, --robust changed neither a robot's ground nor its commands."""
    if not settings.get("robust.enabled"):
        return settings
    kinds = "standing", "reversing", "slope", "rough", "stairs_up", "stairs_down"
    return {f"robust.{kind}": 0.0 for kind in kinds} | settings


def has_chosen_its_floor(config: Table) -> bool:
    """Before version 3 the floor was random actions by default, so that value shows no choice."""
    evaluation = config.get("eval", {})
    return "check_teacher" in evaluation or evaluation.get("floor", "random") != "random"


def migrate_summary(summary: Tree) -> Tree:
    if summary.get("teacher_return_mean") is not None:
        summary.setdefault("floor", "random")
    if isinstance(summary.get("candidates"), list) and "ended_by" not in summary:
        is_decided = summary.get("passed") and not summary.get("undecided")
        summary["ended_by"] = "sizes" if is_decided else "seconds"
        _migrate_candidates(summary["candidates"])
    return summary


def migrate_policy(policy: Tree, version: int) -> Tree:
    if version < 3:  # only its run says whether it is a student
        policy["has_teacher"] = False
    if version < 2:  # it held the keys of option-critic and graph policies in every architecture
        for key in ("options", "graph"):
            if not policy["architecture"].get(key):
                policy["architecture"].pop(key, None)
    return policy


def migrate_onnx_metadata(entries: dict[str, str], prefix: str) -> dict[str, str]:
    """Before version 3, all of an export's keys were distill's, and they had no prefix."""
    if any(key.startswith(prefix) for key in entries):
        return entries
    return {prefix + key: text for key, text in entries.items()}


def migrate_recording(recording: Tree, version: int) -> Tree:
    if version < 2:  # of the recorded policy's episodes, it kept only the returns
        for key in ("lengths", "ended_early", "action_changes"):
            recording["played"].setdefault(key, [])
    return recording


def migrate_checkpoint(checkpoint: Tree, version: int, run_folder: Path) -> Tree:
    if "parts" in checkpoint["loop"]:
        for rank in (checkpoint["loop"], *checkpoint["loop"]["other_ranks"]):
            _migrate_images(rank["parts"])
    if version < 3:
        settings = _SETTINGS_OF_VERSION_1 | {"eval.adaptive": False}
        checkpoint["settings"] = _on_flat_ground(settings | json.loads(checkpoint["settings"]))
        checkpoint.setdefault("env_identity", None)
        if "parts" in checkpoint["loop"]:
            _migrate_loop(checkpoint["loop"], version, checkpoint["settings"].get("algo"))
        checkpoint = _with_moved_paths(checkpoint, run_folder, checkpoint.get("folder"))
    if "tried" in checkpoint["loop"]:
        checkpoint["settings"] = _SEARCH_BY_THE_CLOCK | checkpoint["settings"]
        checkpoint["loop"] = _migrated_search(checkpoint["loop"], version)
    return checkpoint


def follow_absolute_paths(tree: Tree, checkpoint: Path) -> Tree:
    """A tree from a run of version 2, with the new places of the files that moved with the run.

    Its paths are absolute, and only its `checkpoint` says where the run lay.
    """
    if not any(map(is_missing, texts_in(tree))):
        return tree
    return _with_moved_paths(tree, checkpoint.parent, stored_value(checkpoint, "folder"))


def _with_moved_paths(tree: Tree, folder: Path, earlier_folder: object) -> Tree:
    return dict(map_texts(tree, lambda text: _moved(text, folder, earlier_folder)))


def _moved(text: str, folder: Path, earlier_folder: object) -> str:
    """The path in `text` as it is now, if it has kept its place relative to the run's folder."""
    if not (is_missing(text) and isinstance(earlier_folder, str) and earlier_folder):
        return text
    old = user_code.file_of(text)
    new = os.path.normpath(folder.resolve() / os.path.relpath(old, earlier_folder))
    return new + text.removeprefix(old) if os.path.exists(new) else text  # noqa: PTH110


def _migrated_search(search: Tree, version: int) -> Tree:
    """From a search that trained in rounds. The round that was under way is dropped."""
    candidates = _migrate_candidates([candidate for candidate, _ in search["tried"]])
    confirmations = [
        {
            **{key: each[key] for key in ("candidate", "seed", "passed")},
            "episodes": len(each["returns"]),
            "figures": each["result"] if each["passed"] else None,
            "header": each.get("header"),
        }
        for each in search["confirmations"]
    ]
    history = {
        "candidates": candidates,
        "policies": [migrate_policy(policy, version) for _, policy in search["tried"]],
        "confirmations": confirmations,
        "critic": None,
        "steps": search["counters"]["steps"],
    }
    inputs, labels = (column[: search["pool"]["added"]] for column in search["pool"]["columns"])
    return {
        "history": history,
        "pool": [{"inputs": inputs, "labels": labels}] if len(inputs) else [],
        "baselines": None,  # so the teacher plays its episodes again
        "confirming": None,
        "played": {},
        "seconds": search["counters"]["seconds"],
        "confirmation_seconds": search["counters"]["confirm_seconds"],
    }


def _migrate_candidates(candidates: list[Tree]) -> list[Tree]:
    """Only one that was fine-tuned had a parent."""
    # Anything that is damaged is refused where it is read.
    for number, each in enumerate(candidates):
        if not isinstance(each, dict):
            break
        if each.get("verdict") == "unfinished":
            each |= {"verdict": "short", "shortfall": "its time ran out"}
        if each.get("parent") in range(number):
            parent = candidates[int(each["parent"])]
            each["trained_on"] = each.get("hidden") == parent.get("hidden")
            each["rounds"] = 1 + (parent.get("rounds", 0) if each["trained_on"] else 0)
    return candidates


def _migrate_loop(loop: Tree, version: int, algo: str | None = None) -> None:
    for rank in (loop, *loop["other_ranks"]):
        parts = rank["parts"]
        _rename(parts, "keeper", "best_policy")
        if algo == "gcpn":
            _rename(parts, "tally", "episode_sums")
        for name in ("reward_scaler", "later_reward_scaler"):
            if name in parts:
                parts[name].setdefault("glitches", _NO_GLITCHES)
        for which in ("first", "best"):
            if which in parts.get("best_policy", ()):
                migrate_policy(parts["best_policy"][which]["policy"], version)
        for collector in _collectors(parts):
            _migrate_collector(collector)


def _migrate_images(parts: Tree) -> None:
    """Without these keys, an image had no mean frame, and a buffer held it as floats."""
    for name in parts.keys() & {"statistics", "later_statistics"}:
        parts[name].setdefault("mean_frame", {"count": 0, "mean": None, "is_followed": False})
    if "buffer" in parts:
        parts["buffer"] = {"frames": None, "rows_that_fit": None} | parts["buffer"]


def _collectors(parts: Tree) -> Iterator[Tree]:
    """Those that step environments: one, or one for each teacher."""
    collector = parts.get("collector", {})
    return (each for each in collector.get("each", [collector]) if "running" in each)


def _migrate_collector(collector: Tree) -> None:
    copies = len(collector["running"]["lengths"])
    collector["episodes"].setdefault("began", np.zeros(copies, np.int64))
    collector["episodes"].setdefault("waiting", np.zeros((0, 4)))
    # Queues were [frame, copy, …], and those of the disturbances had their newest frame first.
    collector["sensors"]["queue"] = collector["sensors"]["queue"].swapaxes(0, 1)
    envs = collector["envs"] or {}
    if "disturbances" in envs:
        for name in ("queue", "noise_frames"):
            envs["disturbances"][name] = envs["disturbances"][name][::-1].swapaxes(0, 1)
    if "landmarks" in envs:  # version 1's batched MuJoCo tasks
        fields = (envs["physics"] or {}).get("fields", {})
        envs["arrays"] = {"tracked": envs.pop("landmarks")}
        envs |= {"derived": {}, "model": fields, "has_set_const": bool(fields)}
    if "physics" in envs:
        envs["physics"] = {"rngs": [], "unscaled": []} | (envs["physics"] or {})


def _rename(tree: Tree, old: str, new: str) -> None:
    if isinstance(tree, dict) and old in tree:  # anything else is refused where it is read
        tree[new] = tree.pop(old)
