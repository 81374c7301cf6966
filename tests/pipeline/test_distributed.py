"""The same spec under torchrun, with gloo on the CPU."""

import json
import subprocess
import sys

import pytest
import torch

import surgery
from tests import tiny


def run_torchrun(*arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--nnodes=1"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, timeout=300)


@pytest.fixture
def spec(tmp_path, get_model_directory, table):
    texts, entities = str(tiny.save_texts(tmp_path / "texts.jsonl")), {"patterns": [r"\d{4,}"]}
    edits = [
        {
            "method": "prn",
            "layers": "1-2",
            "data": str(table("llava")),
            "epochs": 2,
            "gate": "learnt",
            "widen": False,
        },
        {"method": "selective_finetune", "data": texts, "entities": entities, "fraction": 0.02, "steps": 3},
        {
            "method": "direction",
            "layers": 2,
            "data": str(table("llava")),
            "at": "last",
            "estimator": "optimise",
            "steps": 2,
            "scale": 1,
        },
    ]
    content = {"model": {"id": str(get_model_directory("llava")), "device": "cpu"}, "edits": edits}
    content |= {"evaluate": {"count": 4, "max_new_tokens": 3}, "min_effect_kept": -100, "require": "none"}
    (tmp_path / "spec.yaml").write_text(json.dumps(content))
    return tmp_path / "spec.yaml"


def test_two_processes_give_the_patch_of_one(spec, tmp_path, empty_cache):
    run = run_torchrun("-m", "surgery", "apply", spec, "--out", tmp_path / "distributed")
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("Patch ") == 1
    single_result, distributed_patch = (
        surgery.apply(spec, tmp_path / "single"),
        surgery.Patch.load(tmp_path / "distributed"),
    )
    for expected, actual in zip(
        *([*patch.deltas, *patch.interventions] for patch in (single_result.patch, distributed_patch)),
        strict=True,
    ):
        torch.testing.assert_close(expected.tensors, actual.tensors, rtol=1e-3, atol=1e-5)
    report = json.loads((tmp_path / "distributed" / "report.json").read_text())
    assert report["processes"] == 2 and report["images_encoded"] >= 6
    assert report["metrics"]["after"]["eta"] == single_result.metrics["after"]["eta"]


def test_a_rank_that_fails_ends_the_job(spec, tmp_path):
    (tmp_path / "failing.py").write_text(
        "import os, sys, surgery\n"
        "from surgery.training import loop\n"
        "if os.environ['RANK'] == '1':\n"
        "    loop.distributed.all_reduce_sum = lambda *_: 1 / 0\n"
        "surgery.apply(*sys.argv[1:])\n"
    )
    run = run_torchrun(tmp_path / "failing.py", spec, tmp_path / "out")
    assert run.returncode != 0 and "ZeroDivisionError" in run.stderr
    assert not (tmp_path / "out").exists()
