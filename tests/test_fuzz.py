"""A quick slice of `python -m benchmarks fuzz`."""

import pytest

from benchmarks.fuzz.readers import READERS, attempt, reads_every_original, write_originals


@pytest.mark.slow
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.filterwarnings("ignore")
def test_a_spoilt_file_is_read_or_refused_and_prints_nothing(reader, shared, capfd):
    write_originals()
    assert reads_every_original(reader)
    assert "refused" in {attempt(reader, case) for case in range(40)}
    assert not capfd.readouterr().out
