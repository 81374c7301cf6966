"""Run the command line in this process."""

from typer.testing import CliRunner

from surgery.cli import app


def run_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, env={"COLUMNS": "200"})


def invoke_cli(*arguments, exit_code=0):
    """Assert the exit code. Return stdout on success and stderr on failure."""
    result = run_cli(*arguments)
    assert result.exit_code == exit_code, result.output
    return result.stderr if exit_code else result.stdout
