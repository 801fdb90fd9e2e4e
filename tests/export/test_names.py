"""Several exported headers in one program."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import distill
from distill.policies.file import save_policy
from tests.export.test_export import compile_and_run, random_policy


@pytest.fixture(autouse=True)
def two_policies(empty_folder):
    for side, case in (("left", "tanh"), ("right", "relu")):
        save_policy(random_policy(case), Path(f"{side}.safetensors"))


@pytest.mark.slow
@pytest.mark.parametrize(("side", "second"), [("right", "policy.h"), ("left", "Policy.h")])
def test_two_headers_with_one_prefix_do_not_compile(side, second):
    distill.export_policy("left.safetensors", "left/policy.h")
    distill.export_policy(f"{side}.safetensors", f"right/{second}")
    Path("main.c").write_text(f'#include "left/policy.h"\n#include "right/{second}"\n')
    built = subprocess.run(["gcc", "-fsyntax-only", "main.c"], capture_output=True, text=True)
    assert built.returncode != 0 and "--name" in built.stderr


@pytest.mark.slow
def test_with_names_each_header_gives_its_own_actions(cli):
    for side in ("left", "right"):
        flags = ("--out", f"{side}/policy.h", "--name", side, "--json")
        assert cli("export", f"{side}.safetensors", *flags).json["name"] == side
    main = """#include <stdio.h>
#include "left/policy.h"
#include "right/policy.h"
#include "left/policy.h"
#if !defined(LEFT_POLICY_H) || !defined(RIGHT_POLICY_H)
#error
#endif
int main(void) {
    float obs[LEFT_OBS_SIZE] = {1, 0, -1}, left[LEFT_ACTION_SIZE], right[RIGHT_ACTION_SIZE];
    left_act(obs, left);
    right_act(obs, right);
    printf("%f %f", (double)left[2], (double)right[2]);
    return 0;
}
"""
    printed = np.array(compile_and_run(main, "gcc", "-std=c99", "-Wundef").stdout.split(), float)
    expected = [random_policy(case).predict([1, 0, -1, 0, 0])[0][2] for case in ("tanh", "relu")]
    np.testing.assert_allclose(printed, expected, atol=1e-5)
    assert abs(expected[0] - expected[1]) > 0.01


def test_a_name_must_be_a_c_identifier_for_a_header(cli):
    for name in ("", "2legs", "left-leg", "_left", "é", "a\n", "a; int b"):
        cli("export", "left.safetensors", "--out", "p.h", "--name", name).refused("C identifier")
    cli("export", "left.safetensors", "--out", "p.onnx", "--name", "left").refused("--name", "ONNX")
    assert not list(Path().glob("p.*"))
