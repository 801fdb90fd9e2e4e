"""Long evaluations show that they go on, and short ones say nothing."""

import logging

from distill.evaluation.heartbeat import Heartbeat


def test_it_speaks_only_after_a_silence(monkeypatch, caplog):
    seconds = [100, 114, 115, 129, 131]
    monkeypatch.setattr("distill.evaluation.heartbeat.monotonic", iter(seconds).__next__)
    heartbeat = Heartbeat()
    with caplog.at_level(logging.INFO, "distill"):
        for second in seconds:
            heartbeat.say(str(second))
    assert [each.strip() for each in caplog.messages] == ["115", "131"]
