"""What is said of a score, in a terminal and in the report alike."""

from distill.arrays import Tree
from distill.evaluation.score import FLOOR_WORDS


def score_words(result: Tree) -> str:
    if result["score"] is None:
        return "–"
    interval = result["score_interval"]
    return f"{result['score']:.3f}" + (" ({:.3f} to {:.3f})".format(*interval) if interval else "")


def verdict_words(findings: Tree) -> str:
    if findings["score"] is None:
        return f"No score: {findings['score_note']}."
    bar, interval = findings["min_score"], findings["score_interval"]
    outcome = "meets" if findings["score_passed"] else "misses"
    where = (
        f" in its worst condition, {worst_description(findings)}"
        if "worst_condition" in findings
        else ""
    )
    case = findings.get("worst_teacher")
    if case:
        where = f" in its weakest case, {case}{where and ',' + where}"
    header = findings.get("header")
    if header:
        where += f" in floats, and {score_words(header)} as the integer C that the search confirmed"
    words = f"The student scores {score_words(findings)}{where}, and {outcome} {bar:g}"
    if findings["by_lower_end"]:
        words += " by the lower end of its interval"
    words += "."
    is_open = interval is not None and interval[0] < bar <= interval[1]
    if is_open:
        words += f" The interval includes {bar:g}, so more episodes could change that."
    if findings["shortfall"]:
        words += f" Its search did not confirm it: {findings['shortfall']}."
    if findings["too_few_successes"]:
        words += f" It misses --min-success: {findings['too_few_successes']}."
    return words


def worst_description(result: Tree) -> str:
    rows = (row for row in result["conditions"] if row["disturbance"] == result["worst_condition"])
    return str(next(rows, result["conditions"][0])["description"])


def ability_notes(result: Tree) -> list[str]:
    """For a robot: what teacher and student can do, and what was not tried."""
    notes = [result["abilities"]] if result.get("abilities") else []
    untried = ", ".join(result.get("not_tried") or ())
    if untried and len(result.get("conditions") or ()) > 1:
        notes.append(f"Not tried, as too hard for the teacher, impossible or set to 0: {untried}.")
    elif untried:
        notes.append(f"Only calm episodes were played. Not tried: {untried}.")
    return notes


def held_out_notes(result: Tree) -> list[str]:
    rows = result.get("held_out")
    if not rows:
        return []
    notes = ["Held-out cases were never trained on, and --keep and --min-score ignore them."]
    if "min_score" in result:  # a report, which does not play them again
        kind = "under the run's disturbances" if "conditions" in rows[0] else "with no disturbance"
        notes.append(
            f"Their figures are from the end of training: {rows[0]['episodes']} episodes {kind}."
        )
    for row in rows:
        if "score_note" in row:
            notes.append(f"{row['name']} has no score: {row['score_note']}.")
        elif row["scored_against"] != row["name"]:
            other = row["scored_against"]
            notes.append(
                f"{row['name']} has no teacher, so {other}'s teacher plays there to score 1."
            )
    return notes


def floor_note(result: Tree) -> str | None:
    """Which floor scored 0, if there is a score."""
    if result.get("score") is None:
        return None
    floor = result["floor"]
    note = f"A score of 0 is the return of {FLOOR_WORDS[floor]}."
    other = "idle" if floor == "random" else "random"
    others_score = result.get(f"{other}_score", 0)
    if others_score >= 0.005:
        note += (
            f" On that scale, {FLOOR_WORDS[other]} would already score {others_score:.2f}. "
            "--set eval.floor=best measures from the better of the two."
        )
    return note


def unpaired_note(result: Tree) -> str | None:
    count = result.get("distinct_episodes")
    if count:
        return (
            f"This simulator's reset() replays the same starts, so the score counts {count:,} "
            "episodes, once each. For a narrower interval, make it draw new ones."
        )
    if result.get("paired", True):
        return None
    return (
        "The score is unpaired: this simulator's episodes cannot be seeded, so each policy played "
        "other ones. The interval allows for that."
    )
