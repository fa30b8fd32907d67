"""The manual's commands and code, page by page, on small stand-ins for the files that it names."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from runs import CLASSIFIER, CODES, CONTROL, CT, SMALL

import ocnode as package
from ocnode.series import Equations

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These need several GPUs, a cluster, an account, or minutes. Other tests stand in for them.
NOT_RUN = r"--jobs|=ddp|=layers|--trials|dashboard|=online|crossvalidate|thesis/|prsn|NEW|RUN"
NOT_RUN += r"|runs/nlst|--preset miniboone|CASP"
QUICK = ("trainer.max_steps=1", "model.compile=false", "wandb.mode=disabled")
SHRUNK = {
    "agents|control|car": (*CONTROL, "model.gap_starts=0"),
    "density|moons|bsds300": (*SMALL[:1], "model.components=2", "data.batch_size=8"),
    "bsds300": ("data.scaling_rows=200", "data.test_rows=50", "data.validation_rows=50"),
    "mnist_flow": (*CODES.split()[1:], *SMALL[:1]),
    "images|mnist": (*CLASSIFIER[:1], "data.batch_size=8"),
    "nodules": CT,
}
FOLDERS = {"MNIST": "idx", "BSDS300": "photographs", "crops": "crops", "pictures": "pictures"}
# What a page takes for granted: earlier commands, and the variables of its code.
GIVEN = {
    "check": "fit --preset moons run_dir=runs/moons",
    "training": "fit --preset density data.path=table.csv run_dir=runs/table",
}
TIMES = np.arange(3.0)
SIMULATED = {"times": TIMES, "initial": np.ones((1, 2)), "inputs": np.ones((1, 3, 1))}
VARIABLES = {
    "README": {"t": 0.0, "z": torch.rand(1, 16), "z0": torch.ones(2), **SIMULATED},
    "control": {"t": 0.0, "jump": torch.zeros(4)}
    | dict.fromkeys(("z", "z0", "starts"), torch.tensor([[0.0, 0, 10, 0]])),
    "images": {"images": torch.rand(2, 1, 32, 32)},
    "series": {"Equations": Equations, "past_times": TIMES - 3, **SIMULATED}
    | {"past_states": np.ones((1, 3, 2)), "past_inputs": np.ones((1, 3, 1))},
}


def blocks(page):
    return re.findall(r"^```(sh|python|yaml)\n(.*?)^```", page.read_text(), re.M | re.S)


def write_stand_ins():
    """Returns the rows of the tables."""
    rng = np.random.default_rng(0)
    names = ["share", "mass", "age", "Time (s)", "price", "pressure", "flow"]
    frame = pd.DataFrame(rng.random((60, len(names))), columns=names)
    frame["site"] = ["north", "south"] * 30
    for name in ("table", "houses", "readings"):
        frame.to_csv(f"{name}.csv", index=False)
    (frame := frame.assign(**(frame[names] * 0.99)))[:40].to_csv("new.csv", index=False)
    frame[:2].to_csv("patients.csv", index=False)
    t = np.arange(60)
    rig = pd.DataFrame({"t": t, "level": np.sin(t / 3), "temperature": np.cos(t / 3)})
    for name in ("rig", "plan"):
        rig.assign(valve=t % 3, trial="a").to_csv(f"{name}.csv", index=False)
    Path("starts.csv").write_text("0,0,10,0\n1,0,9,0\n")
    shutil.copytree(ROOT / "examples", "examples")
    for name, miniature in (FOLDERS | {"new": "pictures"}).items():
        Path(name).symlink_to(Path("small", miniature))
    return frame


def shrunk(words):
    if words[0] not in ("fit", "sweep") or "--print_config" in words:
        return words
    if "--run" in words:
        return [word.replace("9000", "2") for word in words]
    preset, typed = words[words.index("--preset") + 1], " ".join(words)
    keys = [key for names in SHRUNK if preset in names.split("|") for key in SHRUNK[names]]
    keys = [key for key in keys if key.partition("=")[0] not in typed]
    # Two values of one key are enough.
    swept = [word for word in words if re.fullmatch(r"[\w.]+=\w+(,\w+)+|seed=range.*", word)]
    words = [word for word in words if word not in swept]
    words += [",".join(word.split(",")[:2]) for word in swept[:1]]
    return [*words, *QUICK, *keys]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda x: x.stem)
def test_a_page_runs_from_top_to_bottom(ocnode, page, monkeypatch, jobs_in_process):
    monkeypatch.setattr("ocnode.control.value.PLAN_ITERATIONS", 1)
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path.cwd())])
    frame = write_stand_ins()
    variables = {"ocnode": package, "frame": frame, "x": frame, "rows": frame}
    variables |= dict.fromkeys(("first", "last"), torch.rand(1, 1, 16, 16))
    variables |= VARIABLES.get(page.stem, {})
    if page.stem in GIVEN:
        ocnode(*shrunk(GIVEN[page.stem].split()))
    for language, code in blocks(page):
        if named := re.match(r"# (\w+\.(py|yaml))", code):
            Path(named[1]).write_text(code)
        elif language == "python":
            exec(code, variables)
        for line in code.replace("\\\n", "").splitlines() * (language == "sh"):
            program, *words = shlex.split(line, comments=True) or [""]
            if program == "ocnode" and not re.search(NOT_RUN, line):
                ocnode(*shrunk(words))
            elif program == "python":
                assert (ROOT / words[0]).is_file()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.is_file()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
