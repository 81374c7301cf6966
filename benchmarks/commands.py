"""Time every command and API call on a result, relative to a process that only loads its base model.

    python -m benchmarks.commands RESULT_DIRECTORY [--rounds N]

Each command runs in a new process, and the commands are interleaved. `apply` records the durations of its
stages in `report.json`.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import typer

from surgery import Patch
from surgery.models.source import read_json_object
from surgery.pipeline.loading import resolve_base_checkpoint
from surgery.utils.storage import write_json
from surgery.utils.timing import measure_seconds

BASELINE_NAME = "loading the base"
BASELINE_SCRIPT = (
    "import transformers as hf; hf.AutoModel.from_pretrained({0!r}); hf.AutoTokenizer.from_pretrained({0!r})"
)


def list_commands(result_directory, spec_path):
    """`{}` is a placeholder for an output path that does not exist."""
    return [
        "--help",
        "schema",
        "cache",
        f"check {spec_path}",
        "data privacy-pairs --out {}",
        f"generate {result_directory} --prompt Hello --max-new-tokens 16",
        f"eval {result_directory}",
        f"compare {result_directory} --out {{}}",
        *(f"export {result_directory} --format {name} --out {{}}" for name in ("hf", "peft", "gguf")),
    ]


def run_python(*arguments):
    with tempfile.TemporaryDirectory() as directory:
        expanded_arguments = [argument.replace("{}", f"{directory}/new") for argument in arguments]
        subprocess.run([sys.executable, *expanded_arguments], capture_output=True, check=True)


def main(result_directory: Path, rounds: int = 1):
    patch = Patch.load(result_directory)
    base = resolve_base_checkpoint(patch, None)
    model = base.load_model()

    def attach_patch():
        with patch.attach(model, base.processor):
            pass

    with tempfile.NamedTemporaryFile(suffix=".yaml") as spec_file:
        write_json(Path(spec_file.name), read_json_object(result_directory / "report.json")["spec"])
        cases = {BASELINE_NAME: partial(run_python, "-c", BASELINE_SCRIPT.format(str(base.directory)))}
        for command in list_commands(result_directory, spec_file.name):
            cases[command] = partial(run_python, "-m", "surgery", *command.split())
        cases |= {"Patch.load": partial(Patch.load, result_directory), "patch.attach": attach_patch}
        durations_by_case = {name: [] for name in cases}
        for name in list(cases) * rounds:
            try:
                durations_by_case[name].append(measure_seconds(cases[name]))
            except subprocess.CalledProcessError as error:
                print(f"{name}: {error.stderr.decode().splitlines()[-1]}")
    baseline_seconds = median(durations_by_case[BASELINE_NAME])
    for name, durations in durations_by_case.items():
        if durations:
            print(f"{median(durations):7.2f} s {median(durations) / baseline_seconds:6.2f}x  {name}")


if __name__ == "__main__":
    typer.run(main)
