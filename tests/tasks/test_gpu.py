"""Every task on a GPU, beside the same run on the CPU."""

from pathlib import Path

import pytest
from runs import CASES, result

pytestmark = pytest.mark.gpu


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
