"""One student that walks the quadruped upright or crouched, as it is told at each step.

`python examples/postures.py` trains the crouching teacher, then the student, and plays an episode.
"""

from importlib.resources import files
from pathlib import Path

import numpy as np

import distill

UPRIGHT, CROUCHED, TASK = "pretrained:quadruped", "teachers/crouched", "crouched.toml"


def crouch(robot):
    """A reward for a base that is 20 cm above the ground, where it starts at 30."""
    return np.exp(-np.square((robot.height - 0.2) / 0.06))


def train_teacher(seed=0):
    """The bundled task gains a reward. Its zeros turn off the preset's rewards for standing up."""
    robots = files("distill") / "robots"
    task = (robots / "quadruped.toml").read_text()
    task = task.replace('"quadruped.xml"', f"'{robots / 'quadruped.xml'}'")
    task += f"\n[reward]\n'{Path(__file__).resolve()}:crouch' = 1\nheight = 0\npose = 0\n"
    Path(TASK).write_text(task)
    if not Path(CROUCHED).exists():
        start = {"start.policy": UPRIGHT}
        distill.train_teacher(TASK, steps="1M", out=CROUCHED, seed=seed, settings=start)


def train_student(out, seed=0):
    teachers = [
        {"name": "upright", "teacher": UPRIGHT},
        {"name": "crouched", "teacher": CROUCHED, "env": TASK},
    ]
    settings = {"teachers": teachers, "student.case_input": True}
    return distill.train_student(out=out, seed=seed, robust=False, settings=settings)


def play(student, seed=0):
    """Change the case every 2 s. Returns the base's height at each step, and whether it fell."""
    env = distill.gymnasium_env("quadruped")
    observation, heights, fell, is_over = env.reset(seed=seed)[0], [], False, False
    while not (fell or is_over):
        case = student.cases[len(heights) // 100 % 2]
        observation, _, fell, is_over, _ = env.step(student.predict(observation, case=case)[0])
        heights.append(env.envs.task.height[0])
    env.close()
    return heights, fell


if __name__ == "__main__":
    train_teacher()
    run = train_student("runs/postures")
    for row in run.summary["teachers"]:
        print(f"{row['name']}: a score of {row['score']:.3f}")
    heights, fell = play(distill.load_policy(run))
    print("Its height every 2 s:", np.round(heights[99::100], 2), "It fell." * fell)
