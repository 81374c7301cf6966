"""For `torchrun -m surgery`."""

from surgery.cli import app

app(prog_name="surgery")
