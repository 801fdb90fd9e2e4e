"""--teacher pretrained:CartPole-v1 --set student.loss=examples/jensen_shannon.py:loss"""

import math

import torch


def loss(student, teacher):
    """The mean of each one's KL to their even mixture, for each sample."""

    def kl_to_mixture(p, q):
        # Exact over discrete actions. For continuous ones, an estimate from four samples.
        actions = p.rsample((4,)) if p.has_rsample else p.enumerate_support()
        log_p = p.log_prob(actions)
        ratio = log_p - torch.logaddexp(log_p, q.log_prob(actions)) + math.log(2)
        return ratio.mean(0) if p.has_rsample else (log_p.exp() * ratio).sum(0)

    return (kl_to_mixture(student, teacher) + kl_to_mixture(teacher, student)) / 2
