"""Kills a job at seeded kill points, and reruns it. Each job is a fork, so that torch is imported once.

python -m tests.killing SPEC DIRECTORY KILL_COUNT
"""

import gc
import json
import os
import signal
import sys
from pathlib import Path
from random import Random

import surgery.pipeline.apply
from surgery.pipeline.preflight import build_plan
from surgery.spec.loading import load_spec
from surgery.utils.storage import compute_tree_digest

SOURCE_DIRECTORY = str(Path(surgery.__file__).parent)


def run_forked_job(spec, output_directory, cache_directory, kill_index=None):
    """Return the number of kill points, or None if the job was killed at `kill_index`.

    A kill point is a change to a file, or the first call of a function.
    """
    read_descriptor, write_descriptor = os.pipe()
    if child_id := os.fork():
        os.close(write_descriptor)
        status = os.waitstatus_to_exitcode(os.waitpid(child_id, 0)[1])
        assert status == (0 if kill_index is None else -signal.SIGKILL), status
        return int(os.read(read_descriptor, 20) or 0) or None
    os.environ["SURGERY_CACHE"], point_count, seen_code = str(cache_directory), 0, set()

    def count_kill_point():
        nonlocal point_count
        point_count += 1
        if point_count == kill_index:
            os.kill(os.getpid(), signal.SIGKILL)

    def handle_call(code, offset):
        seen_code.add(code)
        if code.co_filename.startswith(SOURCE_DIRECTORY) and len(seen_code) % 8 == 0:
            count_kill_point()
        return sys.monitoring.DISABLE  # Later calls of this function run at full speed.

    def handle_audit_event(event, arguments):
        changes_file = event in ("os.rename", "os.remove", "os.rmdir") or (
            event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        )
        if changes_file and str(output_directory.parent) in str(arguments[0]):
            count_kill_point()

    sys.addaudithook(handle_audit_event)
    tool_id, event = sys.monitoring.DEBUGGER_ID, sys.monitoring.events.PY_START
    sys.monitoring.use_tool_id(tool_id, "kill points")
    sys.monitoring.register_callback(tool_id, event, handle_call)
    sys.monitoring.set_events(tool_id, event)
    surgery.pipeline.apply.apply(spec, output_directory, force=True)
    os.write(write_descriptor, str(point_count).encode())
    os._exit(0)


def compute_result_digests(directory):
    return [compute_tree_digest(directory / name) for name in ("patch", "model")]


def main(spec, directory, kill_count):
    """Each killed job replaces a previous result, which must be complete at every moment."""
    # Planning imports the methods and the model's classes, which every fork would otherwise import again.
    os.environ["SURGERY_CACHE"] = str(directory / "planning-cache")
    build_plan(load_spec(spec))
    gc.freeze()
    output_directory, outcomes = directory / "out", []
    point_count = run_forked_job(spec, output_directory, directory / "cache")
    expected = compute_result_digests(output_directory)
    for kill_index in sorted(Random(0).sample(range(1, point_count * 19 // 20), kill_count)):
        cache_directory = directory / f"cache-{kill_index}"
        run_forked_job(spec, output_directory, cache_directory, kill_index)
        previous = output_directory if output_directory.exists() else directory / ".out.earlier"
        is_intact = compute_result_digests(previous) == expected and (previous / "report.html").exists()
        run_forked_job(spec, output_directory, cache_directory)
        edits = json.loads((output_directory / "report.json").read_text())["edits"]
        is_identical = compute_result_digests(output_directory) == expected
        resumed_count = sum("resumed" in edit for edit in edits)
        outcomes.append({"intact": is_intact, "identical": is_identical, "resumed": resumed_count})
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
