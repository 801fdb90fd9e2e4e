"""Drawing one episode: actions over time, and a film that a page can hold."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from distill.arrays import Array, Tree
from distill.reports.figure import blank, literal

MOST_STEPS, MOST_ELEMENTS = 150, 24  # that a plot of actions shows
_FRAME_WIDTH, _HELD_SECONDS = 440, 1.0


def draw_actions(
    student: Array, teacher: Array, dt: float, names: Sequence[str], at_end: bool
) -> Figure:
    """The first or last steps, of the elements in which the two differ most."""
    shown = slice(-MOST_STEPS, None) if at_end else slice(MOST_STEPS)
    times, student, teacher = (
        (np.arange(len(student)) * (dt or 1))[shown],
        student[shown],
        teacher[shown],
    )
    elements = np.sort(np.argsort(-np.square(student - teacher).sum(0))[:MOST_ELEMENTS])
    width = 11 / min(3, len(elements))
    figure, panels = blank(len(elements), width, height=1.75 if len(elements) > 3 else 2.2)
    style: Tree = {"drawstyle": "steps-post", "marker": "o" if len(times) == 1 else ""}
    for i, axes in zip(elements, panels, strict=True):
        axes.plot(times, teacher[:, i], color="0.6", linewidth=2.2, label="teacher", **style)
        axes.plot(times, student[:, i], color="C0", linewidth=1, label="student", **style)
        axes.set_title(literal(names[i] if names else f"action {i}"), fontsize=10, pad=3)
    figure.supylabel("action, as the policy gives it", fontsize=10)
    figure.supxlabel("seconds" if dt else "steps", fontsize=10)
    figure.legend(handles=panels[0].lines, loc="outside upper right", ncols=2, frameon=False)
    return figure


def animation(frames: Mapping[str, list[Array]], steps: Array, fps: float) -> bytes:
    """The players side by side, as a WebP that loops in real time."""
    seconds = steps / fps
    height, width, _ = next(each for own in frames.values() for each in own).shape
    size, images = (_FRAME_WIDTH, max(1, round(height * _FRAME_WIDTH / width))), []
    for number, time in enumerate(seconds):
        image = Image.new("RGB", (len(frames) * (size[0] + 4) - 4, size[1] + 26), "white")
        for place, (who, own) in enumerate(frames.items()):
            left, is_over = place * (size[0] + 4), number >= len(own)
            if own:
                image.paste(
                    Image.fromarray(own[min(number, len(own) - 1)]).resize(size), (left, 26)
                )
            when = "its episode has ended" if is_over else f"step {steps[number]}, {time:.1f} s"
            ImageDraw.Draw(image).rectangle(
                (left, 26, left + size[0] - 1, size[1] + 25), outline="grey"
            )
            ImageDraw.Draw(image).text((left + 4, 3), f"{who}: {when}", "black", font_size=17)
        images.append(image)
    milliseconds = np.round(1000 * np.append(np.diff(seconds), _HELD_SECONDS)).astype(int).tolist()
    options = {"append_images": images[1:], "duration": milliseconds, "quality": 60, "method": 2}
    file = io.BytesIO()
    images[0].save(file, "WEBP", save_all=True, **options)
    return file.getvalue()
