"""Every task on a GPU, beside the same run on the CPU, and on a pretend one."""

import json
import sys
from pathlib import Path

import pytest
from runs import CASES, result

NEW = {"density": "table.csv", "table": "table.csv", "series": "table.csv", "nlst": "small/scans"}


def test_every_task_keeps_its_tensors_on_a_pretend_device(process):
    commands = []
    for case, keys in CASES.items():
        commands.append(["fit", *keys, "trainer.max_steps=2", f"run_dir={case}"])
        if case in NEW:
            commands.append(["predict", "--run", case, f"data.path={NEW[case]}", "--out", "p.csv"])
    script = Path(__file__).parents[1] / "support/pretend_gpu.py"
    assert process(json.dumps(commands), program=(sys.executable, script)).out.count("Wrote") == 4


@pytest.mark.gpu
@pytest.mark.parametrize("compile", ["false", "true"])
@pytest.mark.parametrize("case", CASES)
def test_a_gpu_scores_as_the_cpu_and_its_run_opens_there(ocnode, case, compile):
    fit = ("fit", *CASES[case], "trainer.max_steps=6", "optimizer=adam")
    ocnode(*fit, "trainer=cpu", "run_dir=cpu")
    ocnode(*fit, "trainer=gpu", f"model.compile={compile}", "run_dir=gpu", in_full=True)
    ocnode("validate", "--run", "gpu", "trainer=cpu")
    (moved,) = Path("gpu/evaluations").iterdir()
    cpu, gpu, moved = (
        result(run)["metrics"][result("cpu")["monitor"]] for run in ("cpu", "gpu", moved)
    )
    assert gpu == pytest.approx(cpu, rel=1e-2)
    assert moved == pytest.approx(gpu, rel=1e-3)
