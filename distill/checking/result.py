"""What `check` found, as JSON."""

from collections.abc import Iterator

from distill.arrays import Tree
from distill.checking.description import changes
from distill.checking.examination import Examination
from distill.checking.mending import Mending
from distill.checking.mistakes import Mend
from distill.evaluation.command_table import AXES
from distill.reports.commands import responses_json
from distill.robots.schema import TaskFile
from distill.robots.writing import term_table


def result_json(keys: TaskFile, examination: Examination, mending: Mending | None) -> Tree:
    result = {"works": examination.works, "faults": examination.faults}
    result |= _examination_json(examination)
    result |= {"mends": [], "mended": None, "other_mends": [], "ruled_out": {}}
    if mending and mending.mend and mending.examination:
        result["mends"] = list(_mends_json(keys, mending.mend))
        result["mended"] = _examination_json(mending.examination)
        result["other_mends"] = mending.rivals
    elif mending:
        result["ruled_out"] = dict(mending.tried)
    return result


def _examination_json(examination: Examination) -> Tree:
    played, following = examination.episodes, examination.following
    return {
        "commands": responses_json(examination.table),
        "gains": dict(zip(AXES, following.gains, strict=True)) if following else None,
        "tracking_reward": played.reward_per_step if played else None,
        "falls": played.early_ends if played else None,
        "episodes": len(played) if played else 0,
        "findings": examination.findings,
    }


def _mends_json(keys: TaskFile, mend: Mend) -> Iterator[Tree]:
    for key, was, now in changes(keys, mend.keys):
        before, after = keys.observation, mend.keys.observation
        if key != "observation" or len(before) != len(after):
            yield {"key": key, "was": was, "now": now, "why": mend.words}
            continue
        for i, (old, new) in enumerate(zip(before, after, strict=True)):
            if old != new:
                values = {"was": term_table(old), "now": term_table(new)}
                yield {"key": f"observation[{i}]", **values, "why": mend.words}
