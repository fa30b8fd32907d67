import json
import os
import shutil
import subprocess
import sys
from copy import deepcopy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
import torch
from densities import WRITERS as DENSITY_WRITERS
from pictures import WRITERS
from runs import SCENE, Outcome


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    """Find a file of the reference material: absent, it skips the test, or fails it in CI."""

    def find(name):
        root = os.environ.get("OCNODE_TEST_DATA")
        if root and (path := Path(root, name).resolve()).exists():
            return path
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        return give_up(f"{name} was not found under OCNODE_TEST_DATA={root}")

    return find


@pytest.fixture(scope="session")
def miniatures(tmp_path_factory):
    """A folder with each of the `WRITERS`, which no test may change."""
    folder = tmp_path_factory.mktemp("miniatures")
    for name, write in (WRITERS | DENSITY_WRITERS).items():
        write(folder / name)
    return folder


@pytest.fixture
def workplace(tmp_path, monkeypatch, miniatures):
    """A working directory with a user's module, mine.py, table.csv of 110 rows, scene.yaml, and
    the miniatures under small/."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OCNODE_CACHE", str(miniatures.with_name("cache")))
    monkeypatch.setattr("ocnode.datamodules.maf_archive.URL", "no test may download")
    Path("small").symlink_to(miniatures)
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    shutil.copy(Path(__file__).with_name("support") / "mine.py", tmp_path)
    a, b, c = np.random.default_rng(0).normal(size=(3, 110))
    rows = np.column_stack([100 + 10 * a, a**2 + b / 2, c / 100])
    np.savetxt("table.csv", rows, delimiter=",", header="a,b,c", comments="")
    Path("scene.yaml").write_text(SCENE)
    return tmp_path


@pytest.fixture
def ocnode(workplace, capsys, monkeypatch):
    """Run a command in this process and check its status.

    To save time, figures are drawn and the MMD takes all its samples only `in_full`.
    """
    from jsonargparse._common import parsing_settings

    from ocnode.cli import main
    from ocnode.tasks.classification import ClassificationTask
    from ocnode.tasks.density import DensityTask

    def run(*arguments, status=0, in_full=False):
        # A command may set what lasts for its process: the import path and the allowed classes.
        settings = deepcopy(parsing_settings)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", list(sys.path))
            if not in_full:
                patch.setattr(DensityTask, "figures", lambda *_: {})
                patch.setattr("ocnode.tasks.control.ControlTask.figures", lambda *_: {})
                patch.setattr(ClassificationTask, "figures", lambda *_: {})
                patch.setattr("ocnode.tasks.series.SeriesTask.figures", lambda *_: {})
                patch.setattr("ocnode.tasks.table.TableTask.figures", lambda *_: {})
                patch.setattr("ocnode.flows.metrics.MMD_ROWS", 200)
            try:
                code = main(list(map(str, arguments)))
            except SystemExit as exit:
                code = exit.code
            finally:
                parsing_settings.update(settings)
        outcome = Outcome(code, *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run


@pytest.fixture
def process(workplace):
    """Run a command as users do, in a process of its own, and check its status."""

    def run(*arguments, status=0, program=(sys.executable, "-m", "ocnode")):
        command = list(map(str, [*program, *arguments]))
        done = subprocess.run(command, capture_output=True, text=True, timeout=240)
        assert done.returncode == status, done.stderr
        return Outcome(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def jobs_in_process(monkeypatch):
    """Have sweeps run their jobs in this process, which saves the imports. Lists their folders."""
    from hydra.core.global_hydra import GlobalHydra

    from ocnode.cli import main

    started = []

    def start(pool, job):
        started.append(job.folder.name)
        job.note_start()
        with job.log.open("a") as log, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", log)
            patch.setattr(sys, "stderr", log)
            patch.setattr(GlobalHydra.instance(), "hydra", None)  # the sweep's own
            status = main(["fit", *job.arguments])
        job.note_exit(status)

    monkeypatch.setattr("ocnode.cli.sweep.pool.Pool.start", start)
    return started


@pytest.fixture
def wandb_server(workplace, monkeypatch):
    """Stand in for W&B's service, with no key stored. Lists the variables of each query."""
    import wandb

    queries = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path.endswith("graphql"):
                queries.append(json.loads(body).get("variables") or {})
            view = {"id": "1", "name": "nw-1-v", "updatedAt": "2020-01-01T00:00:00"}
            viewer = {"id": "1", "entity": "lab", "username": "me", "name": "me"}
            self.send_response(200)
            self.end_headers()
            data = {"viewer": viewer, "upsertView": {"view": view, "inserted": True}}
            self.wfile.write(json.dumps({"data": data}).encode())

        def log_message(self, *_):
            """Keep the command's output apart."""

    wandb.teardown()  # W&B reads its environment once
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("HOME", str(workplace))
        monkeypatch.setenv("NETRC", str(workplace / "none"))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        yield queries
        wandb.teardown()
        server.shutdown()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
