"""The three commands that a new user types first."""

import pytest

from tests.helpers import spawn


@pytest.mark.slow
def test_they_need_no_flag_and_print_no_warning():
    for command in (["train-teacher"], ["student", "--kl", "ts"], ["curves"]):
        process = spawn(*command)
        out, err = process.communicate()
        assert process.returncode == 0 and "warning" not in (out + err).lower(), err
        if command[0] == "student":
            assert "Teacher: teachers/Reacher-v5" in out
