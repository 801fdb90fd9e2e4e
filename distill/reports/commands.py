"""A robot's steady commands as JSON, and the result of `check` in the terminal."""

from rich.console import Group, RenderableType
from rich.text import Text

from distill.arrays import Tree
from distill.errors import listed
from distill.evaluation.command_table import AXES, UNITS, Response
from distill.reports.table_layout import grid

HEADINGS = ("reached", "falls", "peak torque", "time at limit")


def responses_json(table: list[Response]) -> list[Tree]:
    rows = []
    for each in table:
        axis, torques = each.command.axis, each.torques
        assert torques is not None
        rows.append(
            {
                "command": str(each.command),
                "axis": None if axis is None else AXES[axis],
                "asked": each.command.asked,
                "reached": each.reached,
                "unit": UNITS[axis or 0],
                "episodes": each.episodes,
                "falls": each.falls,
                "peak_torque": torques.peak,
                "peak_joint": torques.joint,
                "share_at_limit": torques.share_at_limit,
            }
        )
    return rows


def cells(row: Tree) -> list[str]:
    """Those under HEADINGS."""
    sign = "+" if row["axis"] else ""
    return [
        "–" if row["reached"] is None else f"{row['reached']:{sign}z.2f} {row['unit']}",
        f"{row['falls']} of {row['episodes']}",
        f"{row['peak_torque']:.3g} N·m",
        f"{row['share_at_limit']:.1%}",
    ]


def check_lines(result: Tree) -> RenderableType:
    parts = _examination(result)
    if result["works"]:
        parts.append(Text("The policy works as described.", "bold green"))
        if any(note.startswith("dead zone") for note in result["findings"]):
            parts.append(Text("Dead zones do not count, since it follows mixed commands."))
    else:
        faults = " ".join(result["faults"])
        parts.append(Text(f"The policy does not work as described: {faults}", "bold red"))
        parts += _mending(result)
    if result["out"]:
        parts.append(Text(f"Wrote {result['out']}"))
    return Group(*parts)


def _examination(result: Tree) -> list[RenderableType]:
    parts: list[RenderableType] = []
    if result["commands"]:
        rows = result["commands"]
        parts.append(grid(["asked", *HEADINGS], ([row["command"], *cells(row)] for row in rows)))
        hardest = max(rows, key=lambda row: row["peak_torque"])
        parts.append(Text(f"The highest torque is that of {hardest['peak_joint']}."))
        shares = [f"{g:z.0%} of {axis}" for axis, g in result["gains"].items() if g is not None]
        if shares:
            parts.append(Text(f"Under mixed commands it reaches {', '.join(shares)}."))
        parts.append(
            Text(
                f"Under random commands its tracking reward is {result['tracking_reward']:.2f} of "
                f"1.5, and it falls in {result['falls']} of {result['episodes']} episodes."
            )
        )
    return [*parts, *(Text(f"Note: {each}") for each in result["findings"])]


def _mending(result: Tree) -> list[RenderableType]:
    if not result["mends"] and not result["ruled_out"]:
        return []
    if not result["mends"]:
        tried = ", ".join(f"{kind} ({count})" for kind, count in result["ruled_out"].items())
        return [
            Text(
                f"No single mend made it work. Ruled out, with the variants played: {tried}. "
                "That leaves several mistakes at once, an unusual value, a wrong term, or a model "
                "unlike that of its training."
            )
        ]
    parts: list[RenderableType] = [Text(f"\nFound a mend: {result['mends'][0]['why']}.", "bold")]
    for mend in result["mends"]:
        parts.append(Text(f"  {mend['key']}: {_words(mend['was'])} → {_words(mend['now'])}"))
    parts += [Text("With it:"), *_examination(result["mended"])]
    if result["other_mends"]:
        rivals = "; ".join(result["other_mends"])
        parts.append(Text(f"It also follows its commands, less closely, if: {rivals}."))
    parts.append(Text("Compare the mend with how the policy was trained, before a robot runs it."))
    return parts


def _words(value: object) -> str:
    match value:
        case None:
            return "not given"
        case list():
            return f"[{listed(list(map(_words, value)), 12)}]"
        case dict():
            return f"{{{', '.join(f'{key} = {_words(each)}' for key, each in value.items())}}}"
        case float():
            return f"{value:g}"
    return str(value).lower() if isinstance(value, bool) else str(value)
