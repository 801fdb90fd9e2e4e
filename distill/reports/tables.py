"""Results as tables for a terminal."""

import shlex
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from distill.arrays import Tree
from distill.errors import counted, listed
from distill.evaluation.score import FLOOR_WORDS, ScoredAgainst
from distill.reports.numbers import amount, short
from distill.reports.score_notes import (
    ability_notes,
    floor_note,
    held_out_notes,
    score_words,
    unpaired_note,
    verdict_words,
    worst_description,
)
from distill.reports.statistics import statistics_in
from distill.reports.table_layout import facts_table, grid, value_words

_KEY_TO_STATISTICS = (
    "Early ends are episodes that ended before the time limit. The action rate is the\n"
    "action's typical change in one step."
)


def summary_table(summary: Tree, width: int) -> RenderableType:
    episodes = summary["episodes"]
    played = f" Returns are mean ± σ of {episodes} episodes." if episodes else ""
    where = summary["env"] or "No environment"
    lines = [
        *ability_notes(summary),
        f"{where}: {summary['steps']:,} steps in {summary['seconds']:.1f} s.{played}",
        *([_KEY_TO_STATISTICS] if episodes else []),
        *_remarks(summary),
    ]
    if summary.get("teacher"):  # several are named in their table
        lines.append(f"Teacher: {summary['teacher']}")
    lines.append(f"Saved in {summary['run']}")
    size = _count(summary["parameters"])
    if summary["return_mean"] is None:
        return Group(*map(Text, [f"A student of {size} parameters.", *lines]))
    if summary.get("teacher_return_mean") is None:
        who = "student" if "score" in summary else "teacher"
        row = [who, _returns(summary), *_statistics(summary), size]
        table = grid(["", "return", *_headings(summary), "parameters"], [row])
    else:
        table = _score_table(summary)
    tables = [*teachers_table(summary), table, *conditions_table(summary)]
    if summary.get("target"):
        tables.append(facts_table(target_facts(summary)))
    if summary.get("candidates") is None:
        return Group(*tables, *map(Text, lines))
    from distill.reports.search import draw_in_terminal, outcome_lines  # not for --help

    if summary.get("integer") or summary.get("target"):
        where = ", which is policy.h in the run's folder" if summary["passed"] else ""
        lines.insert(0, f"The score is that of its C header{where}.")
    lines = [*outcome_lines(summary), *lines]
    return Group(Text(draw_in_terminal(summary, width)), *tables, *map(Text, lines))


def sweep_table(sweep: Tree) -> RenderableType:
    runs, folder = sweep["runs"], shlex.quote(sweep["folder"])
    has_scores, rows = any(each.get("score") is not None for each in runs), []
    for each in runs:
        cells = ["failed"]
        if "error" not in each:
            played = "–" if each["return_mean"] is None else amount(each["return_mean"])
            score = "–" if each.get("score") is None else f"{each['score']:z.3f}"
            cells = [
                played,
                *([score] if has_scores else []),
                _count(each["parameters"]),
                f"{each['seconds']:.1f}",
            ]
        rows.append([Path(each["run"]).name, *cells])
    table = grid(
        ["run", "return", *(["score"] if has_scores else []), "parameters", "seconds"], rows
    )
    lines = (
        f"Saved in {sweep['folder']}",
        f"Next: distill compare {folder}; distill curves {folder}",
    )
    return Group(table, *map(Text, lines))


def _score_table(summary: Tree) -> Table:
    has_scale, calm = summary["score"] is not None, (summary.get("conditions") or [summary])[0]
    scores = {"teacher_": "1" if has_scale else "–", "": score_words(calm)}
    rows = []
    for who, score in scores.items():
        name, size = who[:-1] or "student", _count(summary[f"{who}parameters"])
        if who and len(summary.get("teachers", ())) > 1:
            size += " in all"
        rows.append([name, _returns(summary, who), score, *_statistics(summary, who), size])
    for who, name in {"idle": "do nothing", "random": "random"}.items():
        if f"{who}_return_mean" in summary:
            score = summary.get(f"{who}_score", 0)
            shown = "–" if not has_scale else f"{score:z.3f}" if score else "0"
            rows.append([name, _returns(summary, f"{who}_"), shown])
    return grid(["", "return", "score (95% interval)", *_headings(summary), "parameters"], rows)


def conditions_table(result: Tree, who: str = "student") -> list[RenderableType]:
    """The table of a result's conditions, and a line on the worst; nothing if it has none."""
    conditions = result.get("conditions")
    if not conditions:
        return []
    players = {"": who, "policy_": "policy"}
    if _scored_against(result) is ScoredAgainst.TEACHER:
        players["teacher_"] = "teacher"
    players = {
        prefix: name
        for prefix, name in players.items()
        if conditions[0].get(f"{prefix}return_mean") is not None
    }
    table = _table_of_rows("condition", {row["description"]: row for row in conditions}, players)
    key = _key_to(players, conditions[0])
    return [Group(table, *map(Text, key)), *map(Text, _worst_case_lines(result))]


def teachers_table(result: Tree, who: str = "student") -> list[RenderableType]:
    """A row for each case, and a line on the lowest; nothing for a run with a single teacher."""
    cases = result.get("teachers")
    if not cases:
        return []
    players = {"": who}
    if cases[0].get("teacher_return_mean") is not None:
        is_teacher = _scored_against(result) is ScoredAgainst.TEACHER
        players["teacher_"] = "teacher" if is_teacher else "the policy"
    rows = {row["name"]: row for row in cases}
    rows |= {f"{row['name']}, held out": row for row in result.get("held_out", ())}
    lines = _key_to(players, cases[0])
    if "conditions" in cases[0]:
        lines.append("They are of calm episodes, and each score is its worst condition's.")
    lines += held_out_notes(result)
    worst = result["worst_teacher"]
    if len(cases) > 1 and result.get("score") is not None:
        lines.append(f"The score is the lowest, that of {worst}: {score_words(result)}.")
        lines.append("Its interval also allows for another case really being worse.")
    if len(cases) > 1:
        why = "" if "score" in cases[0] else ", whose return is lowest"
        lines.append(f"The other figures are for {worst}{why}.")
    return [Group(_table_of_rows("case", rows, players), *map(Text, lines))]


def _scored_against(result: Tree) -> ScoredAgainst:
    return ScoredAgainst(result.get("score_against") or ScoredAgainst.TEACHER)


def _table_of_rows(heading: str, rows: Mapping[str, Tree], prefixes: Collection[str]) -> Table:
    """Each cell has a figure for each of the players whose keys have these prefixes."""
    shown = [each for each in statistics_in(next(iter(rows.values()))) if each.is_in_every_row]
    header = [heading, "return", *(each.heading.replace(" ", "\n") for each in shown)]
    has_counts = len({row.get("episodes") for row in rows.values()}) > 1
    if has_counts:
        header.append("episodes")
    lines = []
    for name, row in rows.items():
        cells = [name, " / ".join(amount(row[f"{prefix}return_mean"]) for prefix in prefixes)]
        for statistic in shown:
            cells.append(" / ".join(statistic.words(row, prefix) for prefix in prefixes))
        if has_counts:
            cells.append(str(row["episodes"]))
        lines.append([*cells, score_words(row)] if "score" in row else cells)
    if len(lines[0]) > len(header):
        header.append("score (95% interval)")
    table = grid(header, lines)
    for column in table.columns[1:]:
        column.no_wrap = True
    return table


def _key_to(players: Mapping[str, str], row: Tree) -> list[str]:
    if len(players) == 1:
        return []
    shown = [each.heading for each in statistics_in(row) if each.is_in_every_row]
    figures = f"{', '.join(['Returns', *shown[:-1]])} and {shown[-1]}"
    return [f"{figures} are {' / '.join(players.values())}."]


def _worst_case_lines(result: Tree) -> Iterator[str]:
    if result["score"] is None:
        if "score_note" not in result:
            yield "There is no score, since the floor is as high as what would score 1."
        return
    worst = worst_description(result)
    yield f"The score is that of the worst condition, {worst}: {score_words(result)}."
    if result["score_interval"] and len(result["conditions"]) > 1:
        yield "Its interval differs from that row's, since another condition may really be worse."
    unscored = [row["description"] for row in result["conditions"] if row["score"] is None]
    if unscored:
        yield f"Not scored, since the teacher does no better than the floor: {'; '.join(unscored)}."


def _returns(figures: Tree, who: str = "") -> str:
    return f"{amount(figures[who + 'return_mean'])} ± {amount(figures.get(who + 'return_std', 0))}"


def _statistics(figures: Tree, who: str = "") -> list[str]:
    return [each.words(figures, who) for each in statistics_in(figures)]


def _headings(figures: Tree) -> list[str]:
    return [each.heading.replace(" ", "\n") for each in statistics_in(figures)]


def _remarks(summary: Tree) -> Iterator[str]:
    if summary.get("held_out_error") is not None:
        error, constant = summary["held_out_error"], summary["constant_error"]
        rows = f"On {summary['held_out_rows']:,} held-out rows"
        if summary["error_measure"] == "rms":
            yield f"{rows} its RMS error is {error:.3g}; a constant action's is {constant:.3g}."
        else:
            yield f"{rows} {error:.1%} of its actions differ; of a constant action, {constant:.1%}."
    tuned = summary.get("finetune")
    if tuned:
        change = f"{amount(tuned['return_before'])} to {amount(tuned['return_after'])}"
        if tuned["kept"]:
            yield f"Fine-tuning took the return from {change}, on other episodes than these."
        else:
            yield f"Fine-tuning gave no clear gain ({change}), so this is the student before it."
    if "score_note" in summary:
        yield f"No score: {summary['score_note']}."
    yield from filter(None, (unpaired_note(summary), floor_note(summary)))


def recording_line(facts: Tree) -> RenderableType:
    return Text(
        f"Wrote {facts['file']}: {facts['steps']:,} steps in {facts['episodes']} episodes of "
        f"{facts['env']}, with a return of {_returns(facts)}. {facts['early_ends']} ended early."
    )


def samples_table(facts: Tree) -> RenderableType:
    name, rows = facts["property"], [list(each.values()) for each in facts["best"]]
    table = grid(["the best", name], [[text, f"{value:.3f}"] for text, value in rows])
    written = " and ".join(filter(None, (facts["file"], facts["drawing"])))
    counts = f"{facts['count']:,} samples, {facts['distinct']:,} distinct"
    summary = f"{counts}, with a mean {name} of {facts['mean']:.3f}."
    return Group(table, Text(summary), Text(f"Wrote {written}"))


def evaluation_table(result: Tree) -> RenderableType:
    returns, lengths = result["returns"], result["lengths"]
    row = [
        _returns(result),
        *(amount(min(returns)), amount(max(returns)), f"{sum(lengths) / len(lengths):,.0f}"),
        *_statistics(result),
    ]
    table = grid(
        ["", "return", "worst", "best", "length", *_headings(result)], [[result["env"], *row]]
    )
    line = f"Mean ± σ of {len(returns)} episodes from seed {result['seed']}."
    if not result.get("paired", True):
        line = f"Mean ± σ of {len(returns)} whole episodes, which no seed can repeat."
    against = result.get("score_against")
    if against:
        line += f" Scores are against {against}{'' if result['paired'] else ', and unpaired'}."
    tables = [*teachers_table(result, "policy"), table, *conditions_table(result, "policy")]
    return Group(*tables, *map(Text, [*ability_notes(result), line]))


def export_table(result: Tree) -> RenderableType:
    kind = "int8" if result["int8"] else "integers alone" if result["integer"] else "float32"
    if result["trained_in_int8"]:
        kind += ", with quantisation-aware training"
    outcome = "wrote" if result["passed"] else "not written"
    facts = {
        outcome: f"{result['file']} ({result['bytes']:,} bytes)",
        "weights": f"{result['parameters']:,} parameters in "
        f"{result['weight_bytes']:,} bytes, {kind}",
    }
    takes_sensors = result["controller"] and result["format"] == "onnx"
    if result["observes"] and not takes_sensors:
        observed = ",".join(result["observes"])
        facts["takes"] = (
            f"{result['inputs']} numbers, from these parts of the observation: {observed}"
        )
    cases = result.get("cases")
    if cases:
        where = "which_case" if takes_sensors else f"its last {len(cases)} inputs"
        facts["case"] = f"{where}, one-hot: {', '.join(cases)}"
    state = result["state_shapes"]["state_in"][1] if takes_sensors else result["state_size"]
    if state:
        facts["state"] = f"{state} numbers, all zero at an episode's start"
    if "input_names" in result:
        names = (", ".join(result[key]) for key in ("input_names", "output_names"))
        facts["names"] = (
            f"{' → '.join(names)}; a batch of {result['batch']}; opset {result['opset']}"
        )
    notes = [result["names_note"], result["form_note"], *result["config_changes"]]
    if any(notes):
        facts["to call it"] = "\n".join(filter(None, notes))
    if "max_error" in result:
        error = result["max_error"]
        facts["actions"] = f"within {error:.1e} of the policy's on {result['states']:,} states"
    if "agreement" in result:
        share = result["agreement"]
        facts["actions"] = f"the policy's on {share:.2%} of {result['states']:,} states"
    facts |= _controller_facts(result)
    if "return_mean" in result:
        played = f"{amount(result['return_mean'])} over {result['episodes']} episodes"
        facts["return"] = f"{played}; the policy gets {amount(result['policy_return_mean'])}"
        facts["floors"] = (
            f"doing nothing gets {amount(result['idle_return_mean'])}, and random actions "
            f"{amount(result['random_return_mean'])}"
        )
        for each in statistics_in(result):
            facts[each.heading] = (
                f"{each.words(result)}; the policy has {each.words(result, 'policy_')}"
            )
    facts |= _export_scores(result)
    if "timings" in result:
        facts["per action"] = "\n".join(
            f"{short(time)} µs  {name}" for name, time in result["timings"].items()
        )
    if result["integer"]:
        facts["scales"] = "in the header's first comment, and as observation_scale in --json"
        shifted = [str(i) for i, x in enumerate(result["observation_offset"]) if x]
        if shifted:
            facts["offsets"] = (
                f"subtract {result['name'].upper()}_OBS_OFFSETS before you scale a reading for "
                f"{result['name']}_act_int. They are not 0 for the inputs {listed(shifted, 8)}."
            )
    tables = [facts_table(facts | target_facts(result)), *conditions_table(result, "file")]
    return Group(*teachers_table(result, "file"), *tables, *map(Text, ability_notes(result)))


def _controller_facts(result: Tree) -> Tree:
    controller = result["controller"]
    if controller is None:
        return {}
    function = f"{result['name']}_control: " if result["name"] else ""
    lines = [
        f"{function}from {', '.join(controller['sensors'])} to the targets of "
        f"{counted(len(controller['joints']), 'joint')}, at {controller['control_hz']:g} Hz",
        f"within {controller['max_error']:.1e} of the simulator's targets over "
        f"{controller['steps']:,} steps",
    ]
    cost = controller["target"]
    if cost:
        lines.append(
            f"on {cost['name']}, with its network: {cost['instructions']:,} instructions, "
            f"{cost['flash_bytes']:,} bytes of flash and {cost['stack_bytes']:,} of stack"
        )
    return {"controller": "\n".join(lines)}


def _export_scores(result: Tree) -> Tree:
    """The score against a teacher. Without one, the file can only show what exporting lost."""
    facts, note, lost = {}, result.get("score_note"), result.get("lost")
    has_teacher = _scored_against(result) is ScoredAgainst.TEACHER
    if has_teacher and result["score"] is not None:
        lines = [
            f"{score_words(result)} against its teacher; the policy gets "
            f"{result['policy_score']:.3f}, and the bar is {result['min_score']:g}"
        ]
        if result.get("conditions"):
            lines.append("Both are of their worst conditions; the return is the calm one.")
        lines += filter(None, (floor_note(result), unpaired_note(result)))
        return {"score": "\n".join(lines)}
    if lost is not None:
        where = ", in its worst condition" if result.get("conditions") else ""
        floor = FLOOR_WORDS[result["floor"]]
        facts["exporting lost"] = f"{lost:z.1%} of the policy's lead over {floor}{where}"
        if not result.get("paired", True):
            facts["exporting lost"] += ", on other episodes than the policy's, so partly by chance"
    recorded = result["recorded_score"]
    if recorded is not None:
        facts["score"] = (
            f"{recorded:.3f} against its teacher, as its run recorded; the bar is "
            f"{result['min_score']:g}"
        )
        if note:
            facts["score"] += f"\nThe teacher did not play again: {note}"
    elif note:
        facts["score"] = note
    return facts


def target_facts(result: Tree) -> Tree:
    cost = result.get("target")
    if not cost:
        return {}
    count = len(cost["library_functions"])
    linked = counted(count, "library function") if count else "no library functions"
    if count and not result.get("integer"):
        linked += " (such as the compiler's software floats, which --integer does without)"
    facts = {
        "target": f"{cost['name']}, compiled by {cost['compiler']} at -O2, and emulated",
        "flash": f"{cost['flash_bytes']:,} bytes, with {linked}",
        "stack": f"{cost['stack_bytes']:,} bytes",
        "instructions": f"{cost['instructions']:,} for one action. These are not cycles: loads, "
        "branches and slow flash take longer.",
        "time": "give the clock rate for a lower bound: --set target.clock_mhz=64",
    }
    if cost["least_microseconds"]:
        facts["time"] = (
            f"at least {cost['least_microseconds']:,.1f} µs at {cost['clock_mhz']:g} MHz"
        )
    return facts


def report_lines(findings: Tree) -> RenderableType:
    lines = [
        verdict_words(findings),
        *ability_notes(findings),
        *filter(None, [unpaired_note(findings), floor_note(findings)]),
    ]
    diagnosis = findings["diagnosis"]
    if diagnosis:
        lines.append(f"Diagnosis: {diagnosis['cause']}. {diagnosis['explanation']}")
        lines.append(f"Try: {diagnosis['command']}")
    gap = findings["robustness_gap"]
    if gap:
        lines += [gap["explanation"], f"Try: {gap['command']}"]
    return Group(
        *teachers_table(findings),
        *(conditions_table(findings)[:1] if "worst_condition" in findings else []),
        Text("\n".join([*lines, f"Wrote {findings['file']}"])),
    )


def task_tables(facts: Tree) -> RenderableType:
    """A task file: its rates and rewards, then its observation's elements, then its joints."""
    rest = {key: value for key, value in facts.items() if key not in ("observation", "joints")}
    parts = [facts_table(rest)]
    for key in ("observation", "joints"):
        header = [key, "index", *(name.replace("_", " ") for name in list(facts[key][0])[1:])]
        rows = (
            [name, str(i), *map(value_words, values)]
            for i, (name, *values) in enumerate(each.values() for each in facts[key])
        )
        parts.append(grid(header, rows))
    return Group(*parts)


def _count(parameters: int | None) -> str:
    return "unknown" if parameters is None else f"{parameters:,}"
