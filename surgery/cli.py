"""The command line. Each command imports what it needs, so that help does not wait for torch."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from rich.console import Console
from rich.text import Text

from surgery.utils import progress
from surgery.utils.errors import CheckFailed, InputError, SurgeryError

if TYPE_CHECKING:
    from surgery.pipeline.apply import Result

app = typer.Typer(
    help="Edit a language or vision-language model from one YAML file.",
    no_args_is_help=True,
    add_completion=False,
    # Typer's tracebacks can show variables, which here hold private data.
    pretty_exceptions_enable=False,
)
stdout = Console(markup=False, highlight=False, emoji=False, quiet=not progress.IS_FIRST_PROCESS)

OverridesOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a field, as in edits.0.layers=11."),
]
TargetArgument = Annotated[Path, typer.Argument(help="An output directory or a patch.")]
ModelOption = Annotated[
    str | None,
    typer.Option(
        help="The base model or its spec, if the patch was fitted elsewhere or the model has moved."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class _ConsoleHandler(logging.Handler):
    """Writes to stderr through the progress bars' console, so that a record does not corrupt a bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        progress.console.print(Text.assemble((prefix, "bold yellow"), self.format(record)))


@app.callback()
def _configure_logging(context: typer.Context) -> None:
    logger = logging.getLogger("surgery")
    handler = _ConsoleHandler(logging.INFO if progress.IS_FIRST_PROCESS else logging.ERROR)
    context.call_on_close(partial(logger.setLevel, logger.level))
    context.call_on_close(partial(logger.removeHandler, handler))
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)


@contextmanager
def _handle_errors() -> Iterator[None]:
    try:
        yield
    except (SurgeryError, OSError) as error:
        progress.console.print(Text.assemble(("error: ", "bold red"), str(error)))
        raise typer.Exit(getattr(error, "exit_status", 1)) from None


@app.command("apply")
def run_apply(
    spec: Annotated[Path, typer.Argument(help="The YAML file.")],
    out: Annotated[Path, typer.Option(help="A new directory for the model, patch and report.")] = Path("out"),
    overrides: OverridesOption = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier result.")] = False,
) -> None:
    """Fit the edits, fold them into a checkpoint, reload it and measure it."""
    from surgery.spec.loading import load_spec

    with _handle_errors():
        loaded_spec = load_spec(spec, overrides or ())
        from surgery.pipeline.apply import apply

        try:
            result = apply(loaded_spec, out, force=force)
        except CheckFailed as failure:
            _print_overview(failure.result)
            raise
    _print_overview(result)
    for name, path in (
        ("Model", result.model),
        ("Patch", result.out / "patch"),
        ("Report", result.out / "report.html"),
    ):
        if path:
            stdout.print(f"{name:<7}{path}", soft_wrap=True)


def _print_overview(result: Result) -> None:
    from surgery.reporting.summary import build_overview

    stdout.print(*build_overview(result.report), sep="\n")


@app.command("generate")
def run_generate(
    target: TargetArgument,
    prompt: Annotated[
        str | None, typer.Option(help="The user's last turn. Optional if --messages ends in one.")
    ] = None,
    image_paths: Annotated[
        list[Path] | None, typer.Option("--image", help="An image for the last turn. Repeat it for several.")
    ] = None,
    system: Annotated[str | None, typer.Option(help="The system prompt.")] = None,
    messages_path: Annotated[
        Path | None, typer.Option("--messages", metavar="FILE", help="A JSON list of chat messages.")
    ] = None,
    max_new_tokens: Annotated[int, typer.Option(min=1, help="The longest reply.")] = 64,
    model: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the base and the edited model's replies side by side."""
    from surgery.commands.generate import compare_replies, format_replies

    with _handle_errors():
        replies = compare_replies(
            target, prompt, image_paths, max_new_tokens, model, system=system, messages_path=messages_path
        )
    if as_json:
        typer.echo(json.dumps(replies.to_json()))
    else:
        stdout.print(*format_replies(replies, stdout.is_terminal), sep="\n")


@app.command("check")
def run_check(
    spec: Annotated[Path, typer.Argument(help="The YAML file.")], overrides: OverridesOption = None
) -> None:
    """Validate a spec and its files, and say what it would do. No weight is loaded_spec."""
    from surgery.spec.loading import load_spec

    with _handle_errors():
        loaded_spec = load_spec(spec, overrides or ())
        from surgery.commands.check import check_spec

        stdout.print(*check_spec(loaded_spec), sep="\n", soft_wrap=True)


@app.command("eval")
def run_eval(
    target: TargetArgument,
    questions: Annotated[
        str | None, typer.Option(help="Your own questions, or ScienceQA's problems.json.")
    ] = None,
    spec: Annotated[
        Path | None, typer.Option(help="The spec whose data to use, in place of the report's.")
    ] = None,
    count: Annotated[
        int | None, typer.Option(min=1, help="Questions of each built-in group, or of your file.")
    ] = None,
    split: Annotated[
        Literal["test", "validation"] | None, typer.Option(help="Which rows to measure on.")
    ] = None,
    model: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure a result before and after its edits, on its held-out data or on your own questions."""
    from surgery.commands.evaluate import evaluate_result
    from surgery.reporting.summary import build_metrics_table

    with _handle_errors():
        evaluation = evaluate_result(target, questions, spec=spec, count=count, split=split, model=model)
    if as_json:
        typer.echo(json.dumps(evaluation))
    else:
        stdout.print(build_metrics_table(evaluation))


@app.command("compare")
def run_compare(
    sources: Annotated[list[Path], typer.Argument(metavar="SPEC...", help="Specs, or output directories.")],
    out: Annotated[Path, typer.Option(help="A directory for the runs, the CSV and the plot.")] = Path(
        "comparison"
    ),
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="Run each value of a field.")
    ] = None,
    seeds: Annotated[str, typer.Option(metavar="0,1,2", help="Run each of these seeds.")] = "",
    overrides: OverridesOption = None,
) -> None:
    """Run several specs, seeds or values of a field, and tabulate their metrics."""
    from surgery.commands.compare import compare_specs
    from surgery.commands.compare_summary import build_comparison_table

    with _handle_errors():
        groups = compare_specs(
            sources, out, vary=vary or (), seeds=_parse_integers("--seeds", seeds), overrides=overrides or ()
        )
    stdout.print(build_comparison_table(groups))
    stdout.print(
        f"CSV    {out / 'comparison.csv'}", f"Plot   {out / 'comparison.png'}", sep="\n", soft_wrap=True
    )


@app.command("bench")
def run_bench(
    target: TargetArgument,
    batch: Annotated[str, typer.Option(help="Batch sizes.")] = "1,8",
    length: Annotated[str, typer.Option(help="Prompt lengths, in tokens.")] = "32,256",
    tokens: Annotated[int, typer.Option(min=1, help="Tokens to decode in a round.")] = 12,
    rounds: Annotated[int, typer.Option(min=2, help="More give narrower intervals.")] = 6,
    plot: Annotated[Path | None, typer.Option(help="A PNG, SVG or PDF file to draw in.")] = None,
    model: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Time inference: unedited, hooked on both backends, and folded."""
    from surgery.commands.bench import benchmark_patch
    from surgery.commands.bench_summary import build_bench_table, plot_bench

    with _handle_errors():
        if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"--plot {plot}: the file name must end in .png, .svg or .pdf")
        result = benchmark_patch(
            target,
            _parse_integers("--batch", batch or "1"),
            _parse_integers("--length", length or "32"),
            tokens,
            rounds,
            model,
        )
        if as_json:
            typer.echo(json.dumps(result))
        else:
            stdout.print(build_bench_table(result), result["advice"], sep="\n")
        if plot:
            plot_bench(result, plot.expanduser())


def _parse_integers(option: str, text: str) -> list[int]:
    parts = text.replace(",", " ").split()
    if not all(map(str.isdecimal, parts)):
        raise InputError(f"{option} {text}: expected integers, as in 1,2,3")
    return list(dict.fromkeys(map(int, parts)))


@app.command("export")
def run_export(
    target: TargetArgument,
    file_format: Annotated[Literal["hf", "peft", "gguf"], typer.Option("--format", help="What to write.")],
    out: Annotated[Path, typer.Option(help="A new directory, or a new file for gguf.")],
    model: ModelOption = None,
    allow_rejected: Annotated[
        bool, typer.Option("--allow-rejected", help="Export a result that failed a gate, marked as such.")
    ] = False,
) -> None:
    """Write a checkpoint, a peft adapter, or a control vector or adapter for llama.cpp."""
    from surgery.commands.export import export_patch

    with _handle_errors():
        typer.echo(f"Wrote the {export_patch(target, file_format, out, model, allow_rejected)} to {out}")


@app.command("schema")
def print_schema() -> None:
    """Print the JSON Schema of a spec, for an editor to complete and validate with."""
    from surgery.spec.schema import Spec

    typer.echo(json.dumps(Spec.model_json_schema(), indent=2))


@app.command("data")
def write_data(
    name: Annotated[
        str, typer.Argument(help="A built-in set: privacy-pairs, harmless-images or leaky-records.")
    ],
    out: Annotated[Path, typer.Option(help="A new directory.")],
    seed: Annotated[int, typer.Option(help="Another seed draws other documents.")] = 0,
) -> None:
    """Write a built-in data set as ordinary files."""
    from surgery.datasets.builtin import write_built_in

    with _handle_errors():
        typer.echo(write_built_in(name, out.expanduser(), seed))


@app.command("teach")
def run_teach(
    model: Annotated[str, typer.Argument(help="A Hub id or a directory.")],
    data: Annotated[
        str, typer.Argument(help="A directory of texts, a table with a text column, or leaky-records.")
    ],
    out: Annotated[Path, typer.Option(help="A new directory for the checkpoint.")],
    epochs: Annotated[int | None, typer.Option(min=1, help="Passes through the texts.")] = None,
    lr: Annotated[float | None, typer.Option(min=0, help="The peak learning rate.")] = None,
    seed: int = 0,
) -> None:
    """Fine-tune a small model on some texts: to create a leak, or to test whether an edit survives."""
    from surgery.pipeline.teach import run_teach_command

    with _handle_errors():
        run_teach_command(model, data, out.expanduser(), epochs, lr, seed)
    typer.echo(out)


@app.command("cache")
def manage_cache(clear: Annotated[bool, typer.Option("--clear", help="Delete it all.")] = False) -> None:
    """Show the size of the cache, which holds features of your images."""
    from surgery.commands import cache
    from surgery.utils.storage import CACHES, get_cache_root

    with _handle_errors():
        if clear:
            cache.clear()
        lines = [f"{size / 2**20:9.1f} MiB  {CACHES[name]}" for name, size in cache.get_cache_sizes().items()]
    stdout.print(str(get_cache_root()), *lines, sep="\n", soft_wrap=True)
