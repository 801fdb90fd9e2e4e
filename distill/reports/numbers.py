"""Numbers as people read them."""

import math


def short(value: float) -> str:
    """Three significant digits, with k and M."""
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if abs(value) >= 0.9995 * size:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def amount(value: float) -> str:
    """A return: whole if it is large, else with the decimals that matter."""
    if math.isnan(value):
        return "–"
    size = abs(value)
    if size < 0.1:
        return f"{value:.2g}"
    return f"{value:,.{0 if size >= 1000 else 1 if size >= 100 else 2}f}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{rest:02}" if hours else f"{minutes}:{rest:02}"
