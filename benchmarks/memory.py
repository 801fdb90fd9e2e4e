"""Students that see positions and no velocities: median and range of 3 seeds."""

from benchmarks.common import grid, header, row, selected, sets, spread_of

POSITIONS = {"Pendulum-v1": "0:2", "HalfCheetah-v5": "0:8", "Hopper-v5": "0:5"}
MEMORIES = {
    "none": [],
    "history of 2": sets("policy.history=2"),
    "GRU": ["--memory", "gru"],
    "LSTM": ["--memory", "lstm"],
}


def main():
    header("Teacher", "`--observe`", "Memory", "Parameters", "Score", "Training seconds")
    students = {
        (env, name): ["student", "--teacher", f"pretrained:{env}", "--observe", view, *flags]
        for env, view in POSITIONS.items()
        for name, flags in MEMORIES.items()
        if selected(f"{env} {name}")
    }
    for (env, name), runs in grid(students).items():
        figures = spread_of(runs, "score", ".3f"), spread_of(runs, "seconds", ".0f")
        row(env, f"`{POSITIONS[env]}`", name, f"{runs[0]['parameters']:,}", *figures)
