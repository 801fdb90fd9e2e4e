"""A header's self-test notices a wrong action, and no other compiler's last bits."""

import re
from pathlib import Path

import pytest
from gymnasium import spaces

import distill
from distill.export.building.samples import Samples
from distill.policies.actions import actions_for
from tests.export.helpers import build
from tests.export.test_export import compile_and_run, random_policy

MAIN = '#include "p.h"\nint main(void) { return p_self_test(); }\n'


def header_of(policy):
    return build(policy, Samples.synthetic(policy), "p")[0].decode()


def wrong_examples(header, *flags):
    Path("p.h").write_text(header)
    return compile_and_run(MAIN, "gcc", "-std=c99", *flags).returncode


@pytest.mark.slow
@pytest.mark.parametrize("case", ["pretrained", "gru", "history", "narrow box"])
def test_it_notices_scaled_outputs(case):
    if case == "pretrained":
        policy = distill.load_policy("pretrained:InvertedDoublePendulum-v5")
    elif case == "narrow box":
        policy = random_policy("tanh")
        policy.actions = actions_for(spaces.Box(-1e-4, 1e-4, (3,)))
    else:
        policy = random_policy(case)
    header = header_of(policy)
    assert wrong_examples(header) == 0
    for factor in (0.6, 0.99):
        scaled, count = re.subn(r"float y = ", f"float y = {factor}f * ", header)
        assert count == 1 and wrong_examples(scaled) >= 7


@pytest.mark.slow
@pytest.mark.parametrize("case", ["pretrained", "tanh", "deep lstm", "history of groups"])
def test_it_passes_where_the_last_bits_differ(case):
    is_pretrained = case == "pretrained"
    policy = distill.load_policy("pretrained:Ant-v5") if is_pretrained else random_policy(case)
    assert wrong_examples(header_of(policy), "-O3", "-ffast-math", "-march=native") == 0
