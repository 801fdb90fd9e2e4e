"""How a run shows itself in a notebook: its result, and its curves."""

import base64
import html
import io

from rich.console import Console

from distill.reports import figure
from distill.reports.curves import gather
from distill.reports.tables import summary_table
from distill.runs.folder import SUMMARY, Run

_WIDTH = 100


def run_html(run: Run) -> str:
    text = io.StringIO()
    if run.has(SUMMARY):
        console = Console(file=text, width=_WIDTH, force_jupyter=False, color_system=None)
        console.print(summary_table(run.summary, _WIDTH))
    parts = [f"<pre>{html.escape(text.getvalue() or f'{run.path} is unfinished.')}</pre>"]
    if run.metrics:
        picture = base64.b64encode(figure.draw(gather([run]))._repr_png_()).decode()
        parts.append(f'<img alt="Its training curves" src="data:image/png;base64,{picture}">')
    return "\n".join(parts)
