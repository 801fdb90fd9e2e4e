"""Curves as CSV: a row for each iteration of each run."""

import math

from distill.files import csv_text, spreadsheet_text
from distill.reports.curves import AXES, Curves
from distill.reports.groups import setting_words
from distill.runs.metrics import format_number


def curves_csv(curves: Curves) -> str:
    keys = [
        *dict.fromkeys(
            key for group in curves.groups for key in group.members.settings if key != "env"
        )
    ]
    columns = list(dict.fromkeys([*AXES, *curves.metrics]))
    # A run's total of steps is a setting too.
    names = ["total_steps" if key == "steps" else key for key in keys]
    header = ["run", "group", "env", "seed", *names, *columns, "teacher_return_mean"]
    rows: list[list[object]] = [list(map(spreadsheet_text, header))]
    for group in curves.groups:
        members = group.members
        settings = [
            setting_words(key, members.settings[key]) if key in members.settings else ""
            for key in keys
        ]
        teacher = format_number(math.nan if group.teacher_return is None else group.teacher_return)
        for run, seed in zip(members.runs, members.seeds, strict=True):
            table, texts = (
                curves.tables[run],
                [run.path.resolve().name, group.label, members.task, str(seed), *settings],
            )
            for i in range(len(table["steps"])):
                cells = (format_number(table[name][i]) if name in table else "" for name in columns)
                rows.append([*map(spreadsheet_text, texts), *cells, teacher])
    return csv_text(rows)
