from functools import partial

import distill
from distill.user_code import named, short_name


def mix(student, teacher, w=0.5):
    from torch.distributions import kl_divergence

    return w * kl_divergence(student, teacher) + (1 - w) * kl_divergence(teacher, student)


def closure(w):
    return lambda student, teacher: mix(student, teacher, w)


class Mix:
    def __init__(self, w):
        self.w = w

    def __call__(self, student, teacher):
        return mix(student, teacher, self.w)


def test_functions_that_compute_differently_have_different_names():
    def every():
        kinds = closure, Mix, lambda w: partial(mix, w=w)
        return [kind(w) for kind in kinds for w in (0.1, 0.9)] + [lambda x: x, lambda x: -x]

    names = list(map(named, every()))
    assert len(set(names)) == 8
    assert list(map(named, every())) == names
    assert short_name(names[4]) == "mix(w=0.1)"


def test_a_function_called_loss_goes_by_its_file():
    assert short_name("/a/jensen_shannon.py:loss") == "jensen_shannon"
    assert short_name("/a/losses.py:hellinger") == "hellinger"


def test_a_sweep_over_a_coefficient_trains_and_names_each():
    sweep = distill.train_student(
        "pretrained:CartPole-v1",
        sweep={"student.loss": [partial(mix, w=0.1), partial(mix, w=0.9)]},
        steps=64,
        threads=1,
        settings={"rollout.steps": 4, "optim.epochs": 2, "eval.episodes": 2},
    )
    labels = [each["label"] for each in distill.compare(sweep)["groups"]]
    assert labels == ["mix(w=0.1)", "mix(w=0.9)"]
    assert len({run.metrics["loss"][0] for run in sweep}) == 2
