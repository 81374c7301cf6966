"""Progress bars, on stderr."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

# Under torchrun, only rank 0 prints progress.
IS_FIRST_PROCESS = os.environ.get("RANK", "0") == "0"

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def track_progress[Item](
    items: Iterable[Item], label: str | None, total: int | None = None
) -> Iterator[Item]:
    """Yield `items` while showing a progress bar with `label`. If `label` is None, show no bar."""
    if label is None or not IS_FIRST_PROCESS:
        yield from items
        return
    columns = (
        TextColumn("{task.description:<34}", markup=False),
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    with Progress(*columns, console=console, refresh_per_second=2, redirect_stdout=False) as progress:
        yield from progress.track(items, total=total, description=label)


@contextmanager
def suppress_transformers_logging() -> Iterator[None]:
    """Hide the progress bars and warnings of transformers. surgery checks the relevant conditions itself."""
    from transformers.utils import logging

    verbosity, was_bar_enabled = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if was_bar_enabled:
            logging.enable_progress_bar()
