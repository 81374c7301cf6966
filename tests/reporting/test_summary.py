"""Terminal tables."""

from rich.console import Console

from surgery.patch.verdict import GateResult, Verdict
from surgery.reporting.summary import format_verdict


def test_the_verdict_fits_in_80_columns_without_truncation():
    gates = [
        GateResult(name=name, kind="efficacy", status=status, observed=observed, criterion=criterion)
        for name, status, observed, criterion in [
            ("eta", "passed", "0.950 (unedited 0.500)", ">= 0.8"),
            (
                "edits.0.own_text.sampled_exposure_rate",
                "failed",
                "0.312 (unedited 0.875)",
                "<= 0.25 × unedited",
            ),
            ("[red]mine.accuracy", "inconclusive", "not measured", ">= 0.9 × unedited"),
        ]
    ]
    console = Console(width=80, color_system=None)
    with console.capture() as capture:
        console.print(*format_verdict(Verdict(gates=gates)), sep="\n")
    text = capture.get()
    assert max(map(len, text.splitlines())) <= 80 and "…" not in text
    for gate in gates:
        assert gate.name in text and gate.observed in text and f"must be {gate.criterion}" in text
