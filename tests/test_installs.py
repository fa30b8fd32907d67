"""The package as users get it: installed into another environment, and run outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from runs import SMALL, callbacks, result

ROOT = Path(__file__).parent.parent
PACKAGES = ("ocnode", "conf", "datamodules")


def call(*command, cwd=None):
    subprocess.run(list(map(str, command)), cwd=cwd, check=True, capture_output=True)


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """Install by a route into a new environment, which borrows only the dependencies from here."""

    @cache
    def by(route):
        folder = tmp_path_factory.mktemp(route)
        source, environment = folder / "source", folder / "environment"
        for name in PACKAGES:
            shutil.copytree(
                ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
            shutil.copy(ROOT / name, source)
        if route == "wheel":
            call(sys.executable, "-m", "build", "--no-isolation", cwd=source)
            (target,) = (source / "dist").glob("*.whl")
        else:
            author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
            for command in (["init"], ["add", "."], [*author, "commit", "-m", "Add all"]):
                call("git", *command, cwd=source)
            target = f"git+{source.as_uri()}"

        call(sys.executable, "-m", "venv", "--without-pip", environment)
        (site,) = environment.glob("lib/*/site-packages")
        (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        offline = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
        call(environment / "bin/python", "-m", "pip", "install", *offline, target, cwd=folder)
        shutil.rmtree(source)
        for name in PACKAGES:
            files = (p for p in (ROOT / name).rglob("*") if p.suffix in (".py", ".yaml"))
            home = site if name == "ocnode" else site / "ocnode"
            assert not [p for p in files if not (home / p.relative_to(ROOT)).exists()]
        return environment / "bin"

    return by


def test_git_installs_what_the_wheel_does(install, process):
    def contents(route):
        (package,) = install(route).parent.glob("lib/*/site-packages/ocnode")
        files = (path for path in package.rglob("*.*") if path.suffix != ".pyc")
        return {path.relative_to(package): path.read_bytes() for path in files}

    assert contents("git") == contents("wheel")
    assert "density" in process("presets", program=[install("git") / "ocnode"]).out


def test_an_install_fits_and_samples_a_real_table(install, process, shared):
    table, program = shared("data/tabular/CASP.csv"), [install("wheel") / "ocnode"]
    keys = (f"data.path={table}", "run_dir=runs/casp", "trainer.max_steps=2", *SMALL)
    process("fit", "--preset", "density", *keys, program=program)
    process("sample", "--run", "runs/casp", "-n", 1000, "--out", "samples.csv", program=program)
    samples = pd.read_csv("samples.csv")
    assert list(samples) == list(pd.read_csv(table, nrows=0))
    assert len(samples.dropna()) == 1000


def test_from_a_wheel_a_users_field_is_swept_on_two_processes_resumes_and_loads(install, process):
    scripts = install("wheel")
    program = [scripts / "ocnode"]
    Path("own.yaml").write_text(
        "defaults: [preset/density]\nmodel:\n  field: {class_path: mine.Gradient}"
    )
    keys = ("data.path=table.csv", "trainer.max_steps=4", "trainer=ddp_cpu", "run_dir=sweep")
    keys += ("model.field.hidden=choice(3)", "model.steps=2", callbacks(Signal={"step": 2}))
    outcome = process("sweep", "--preset", "./own.yaml", *keys, program=program, status=1)
    assert "interrupted" in outcome.out
    Path("sweep/model.field.hidden=3,seed=0").rename("run")
    assert result("run")["hardware"]["processes"] == 2
    process("fit", "--run", "run", "--allow", "mine", "trainer=cpu", program=program)
    assert result("run")["steps"] == 4
    script = "import ocnode; print(ocnode.__file__, type(ocnode.load('run', allow='mine').field))"
    outcome = process(program=[scripts / "python", "-c", script])
    assert outcome.out.startswith(str(scripts.parent))
    assert "mine.Gradient" in outcome.out
