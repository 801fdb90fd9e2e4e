"""What an output file may replace."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from distill import InputError, Run, outputs
from distill.outputs import check_output, note_written

RELEASED = Path(__file__).parent / "released"


@pytest.fixture
def search(tmp_path):
    return Run(shutil.copytree(RELEASED / "v2-search/shrink-integer", tmp_path / "search"))


def test_the_releases_outputs_count_as_ours(tmp_path):
    header = shutil.copy(RELEASED / "v2-search/shrink-integer/policy.h", tmp_path)
    check_output(Path(header), outputs.EXPORT)
    check_output(Path(shutil.copy(RELEASED / "v1/recording.npz", tmp_path)), outputs.RECORDING)


@pytest.mark.parametrize(
    "kind", [each for each in vars(outputs).values() if isinstance(each, outputs.OutputKind)]
)
def test_a_users_file_needs_overwrite(kind, tmp_path):
    for suffix in kind.marks:
        path = tmp_path / f"mine{suffix}"
        path.write_text("/* My wrapper for the policy that was exported by distill. */")
        with pytest.raises(InputError, match="replace it with --overwrite"):
            check_output(path, kind)
        check_output(path, kind, overwrite=True)


def test_a_users_arrays_are_no_recording(tmp_path):
    np.savez(tmp_path / "data.npz", observations=np.zeros(3))
    with pytest.raises(InputError, match="--overwrite"):
        check_output(tmp_path / "data.npz", outputs.RECORDING)


def test_a_file_with_no_mark_is_ours_until_it_is_edited(tmp_path):
    path = tmp_path / "samples.csv"
    path.write_text("smiles,qed\nC,0.3\n")
    note_written(path, outputs.SAMPLES)
    check_output(path, outputs.SAMPLES)
    with pytest.raises(InputError, match="--overwrite"):
        check_output(path, outputs.CURVES)
    path.write_text("smiles,qed\nC,0.3\nCC,0.4\n")
    with pytest.raises(InputError, match="--overwrite"):
        check_output(path, outputs.SAMPLES)


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_input_is_never_replaced_under_another_name(link, tmp_path):
    (tmp_path / "teacher.onnx").write_bytes(b"\x08\x09\x12\x07distill")
    link(tmp_path / "out.onnx", tmp_path / "teacher.onnx")
    with pytest.raises(InputError, match="is an input"):
        check_output(
            tmp_path / "out.onnx", outputs.EXPORT, [tmp_path / "teacher.onnx"], overwrite=True
        )


def test_an_export_that_taught_the_run_is_never_replaced(search, tmp_path):
    teacher = tmp_path / "policy.onnx"
    teacher.write_bytes(b"\x08\x09\x12\x07distill")
    check_output(teacher, outputs.EXPORT, search)
    config = search.path / "config.toml"
    config.write_text(config.read_text().replace(search.settings.student.teacher, str(teacher)))
    for given in (search, str(search.policy_path)):
        with pytest.raises(InputError, match="was trained with"):
            check_output(teacher, outputs.EXPORT, given, overwrite=True)


@pytest.mark.parametrize(
    ("name", "kind"), [("policy.h", outputs.EXPORT), ("metrics.csv", outputs.CURVES)]
)
def test_a_file_of_a_run_is_never_replaced(name, kind, search, tmp_path):
    (tmp_path / name).symlink_to(search.path / name)
    for path in (search.path / name, tmp_path / name):
        with pytest.raises(InputError, match="is a file of the run"):
            check_output(path, kind, overwrite=True)


def test_an_export_that_the_user_keeps_in_a_run_is_renewed(search):
    check_output(Path(shutil.copy(search.path / "policy.h", search.path / "a.h")), outputs.EXPORT)


def test_a_run_opens_from_a_string(search):
    assert Run(str(search.path)) == search
    assert Run(str(search.path)).summary["env"] == "Reacher-v5"
