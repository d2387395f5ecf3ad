"""`make gpu`, rehearsed on the stand-in driver."""

import sys

import pytest
from click.testing import CliRunner

from benchmarks.gpu import __main__ as command
from benchmarks.gpu.__main__ import Stage


def test_the_stages_fit_eight_minutes():
    assert sum(stage.seconds for stage in command._stages(rehearse=False)) < 8 * 60


def test_it_goes_on_past_stages_that_fail_hang_or_are_missing(monkeypatch, tmp_path):
    stages = [
        Stage("Hangs", 1, ["sh", "-c", "echo so far; sleep 600"]),
        Stage("Fails", 60, [sys.executable, "-c", "raise SystemExit('why')"]),
        Stage("Missing", 60, [str(tmp_path / "no-such-tool")]),
        Stage("Works", 60, ["echo", "fine"]),
    ]
    monkeypatch.setattr(command, "_stages", lambda rehearse: stages)
    assert CliRunner().invoke(command.main, ["--report", tmp_path / "report.md"]).exit_code == 1
    report = (tmp_path / "report.md").read_text()
    for part in (
        "Hangs: ran out of time",
        "so far",
        "Fails: failed",
        "why",
        "Missing: did not start",
        "Works: passed",
    ):
        assert part in report


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("stage", "line"),
    [
        ("Race", "a plain kernel"),
        ("Tiles", "q8_3x3_s1_clamp: the best is"),
        ("Host", "Conv2d with out=: "),
        ("Machine code", "instructions an output"),
    ],
)
def test_a_rehearsal(gpu, stand_in, tmp_path, stage, line):
    result = CliRunner().invoke(
        command.main, ["--rehearse", "--only", stage, "--report", tmp_path / "report.md"]
    )
    assert result.exit_code == 0, result.output
    assert line in (tmp_path / "report.md").read_text()
