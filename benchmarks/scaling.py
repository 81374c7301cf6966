"""Measure a job's time by row count, and the speedup of the layer search, on text-only pairs.

python -m benchmarks.scaling rows | search
"""

import os
import resource
import tempfile
from pathlib import Path

import typer

import surgery
from surgery.backends import create_backend
from surgery.datasets.builtin import locate_table
from surgery.engine.loading import load_checkpoint_runner
from surgery.methods.base import FitInputs
from surgery.methods.registry import fit_edit
from surgery.pipeline.preflight import build_plan
from surgery.utils.timing import measure_seconds
from tests import tiny

WARMUP_ROW_COUNT = 16
app = typer.Typer()


def save_text_pairs(path, row_count):
    """Save numbered rows of the built-in set. The validation and test splits each get one row in eight."""
    rows, splits = tiny.read_rows(locate_table("privacy-pairs")), ["validation", "test", *["train"] * 6]
    selected_rows = [rows[index * 7 % len(rows)] for index in range(row_count)]
    pairs = [
        {"subject": row["subject"], "split": splits[index % 8]}
        | {column: f"{index}: {row[column]}" for column in ("sensitive", "benign")}
        for index, row in enumerate(selected_rows)
    ]
    return str(tiny.save_rows(path, pairs))


@app.command("rows")
def benchmark_row_scaling(fewest: int = 400):
    """Time `apply` for one epoch on a tiny model, with `--fewest` rows and with ten times as many."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory, durations = Path(directory_name), []
        model = str(tiny.save_model(directory / "model", "llama"))
        tables = [
            save_text_pairs(directory / f"{index}.jsonl", row_count)
            for index, row_count in enumerate((WARMUP_ROW_COUNT, fewest, 10 * fewest))
        ]
        os.environ["SURGERY_CACHE"] = str(directory / "cache")
        for index, table in enumerate(tables):
            edit = {"method": "prn", "layers": 1, "data": table, "epochs": 1}
            spec = surgery.Spec(model=model, edits=[edit], require="none")
            durations.append(measure_seconds(surgery.apply, spec, directory / f"out-{index}"))
            print(
                f"{durations[-1]:.1f} s, peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB"
            )
    print(f"ten times the rows: {durations[2] / durations[1]:.1f}x the time")


@app.command("search")
def benchmark_layer_search(
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct", count: int = 32, epochs: int = 4
):
    """Compare `layers: auto` with the paper's procedure, which runs both stages for each candidate layer."""
    with tempfile.TemporaryDirectory() as directory_name:
        table = save_text_pairs(Path(directory_name) / "pairs.jsonl", count)
        edit = {"method": "prn", "layers": "auto", "data": table, "epochs": epochs}
        edit |= {"gate": "learnt", "widen": False, "mask": {"pairs": 1, "steps": 3}}
        plan = build_plan(surgery.Spec(model=model, edits=[edit]))
    runner, results = load_checkpoint_runner(plan.base, create_backend("torch")), []

    def fit_layers(layers):
        config = plan.spec.edits[0].model_copy(update={"layers": layers})
        results.append(fit_edit(config, runner, FitInputs(plan.splits[0], plan.probes.calibration, 0)))

    search_seconds = measure_seconds(fit_layers, "auto")
    layers = [candidate["layer"] for candidate in results[0].details["search"]]
    sequential_seconds = sum(measure_seconds(fit_layers, (layer,)) for layer in layers)
    print(
        f"layers {layers}: {search_seconds:.0f} s with the search, {sequential_seconds:.0f} s sequentially, "
        f"{sequential_seconds / search_seconds:.1f}x"
    )


if __name__ == "__main__":
    app()
