"""Small runs, and ways to read what they leave."""

import json
import struct
from pathlib import Path
from typing import NamedTuple

import torch

SMALL = (
    *("model.field.width=8", "model.field.depth=1", "model.field.gain=1", "model.steps=2"),
    *("model.compile=false", "wandb.mode=disabled"),
)
# Also sets what the presets tune.
TINY = (
    *SMALL,
    *("scheme=rk4", "optimizer=adam", "model.optimizer.lr=0.01"),
    *("model.schedule.warmup=0.02", "model.schedule.decay=0.7", "model.schedule.floor=0"),
)
TABLE = ("--preset", "density", "data.path=table.csv", "data.batch_size=32")
CONTROL = (*SMALL[:2], *SMALL[3:], "model.steps=6", "model.evaluation_steps=20")
CONTROL += ("data.batch_size=8", "data.validation_starts=5", "data.test_starts=11")
CLASSIFIER = ("model.widths=[4]", "model.steps=2", "data.size=8", "wandb.mode=disabled")
COARSE = ("data.size=8", "data.spacing=16")  # for the miniatures of CT
IMAGES = ("--preset", "images", "data.path=small/pictures", *CLASSIFIER, "data.batch_size=8")
CT = (*CLASSIFIER, *COARSE[1:], "model.resamples=5", "data.augment.shift=1")
NODULES = ("--preset", "nodules", "data.path=small/crops", *CT, "data.batch_size=8")
SCANS = ("--preset", "nlst", "data.path=small/scans", *CT, "data.batch_size=3")
SERIES = "data.path=table.csv data.period=1 data.states=a data.inputs=b data.history=2"
CODES = "data.path=small/idx model.codes=3 model.autoencoder_steps=5"
# The keys of a small run, by preset.
CASES = {
    "density": (*TABLE, *SMALL),
    "moons": ("--preset", "moons", *SMALL, "data.batch_size=32", "data.rows=50"),
    "agents": ("--preset", "agents", "data.path=scene.yaml", *CONTROL, "model.gap_starts=0"),
    "nlst": SCANS,
    "mnist_flow": ("--preset", "mnist_flow", *CODES.split(), *SMALL, "data.batch_size=8"),
    "table": ("--preset", "table", "data.path=table.csv", "data.target=b", "model.width=4", *SMALL),
    "series": ("--preset", "series", *SERIES.split(), *SMALL, "model.loss.window=4"),
}
SCENE = """\
starts: [[0, 0], [4, 0]]
targets: [[4, 0], [0, 0]]
radius: 0.5
control_period: 0.04
obstacles:
  - ball: {center: [2, 3], radius: 0.5}
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def callbacks(**arguments):
    """The key that adds callbacks from mine.py, as in `callbacks(Signal={"step": 3})`."""
    arguments["NoFigures"] = {}
    listed = [{"class_path": f"mine.{name}", "init_args": arguments[name]} for name in arguments]
    return f"trainer.callbacks={json.dumps(listed)}"


def result(run):
    return json.loads(Path(run, "result.json").read_text())


def saved(run, name="last"):
    return torch.load(Path(run, f"{name}.ckpt"), weights_only=True)


def assert_same_training(first, second):
    for name in ("last", "best"):
        a, b = saved(first, name), saved(second, name)
        assert a["global_step"] == b["global_step"]
        torch.testing.assert_close(a["state_dict"], b["state_dict"], rtol=0, atol=0)
        rates = [c["optimizer_states"][0]["param_groups"][0]["lr"] for c in (a, b)]
        assert rates[0] == rates[1]
    assert result(first)["metrics"] == result(second)["metrics"]


def wandb_runs(folder):
    """The offline W&B runs under a folder, oldest first, read from W&B's internal format."""
    runs = []
    for path in sorted(Path(folder).rglob("offline-run-*/run-*.wandb")):
        run = {"config": {}, "history": []}
        for record in _records(path.read_bytes()):
            if record.HasField("run"):
                about = record.run
                run |= {"id": about.run_id, "group": about.run_group, "name": about.display_name}
                run |= {"project": about.project, "entity": about.entity}
                run["config"] |= _values(about.config.update)
            run["config"] |= _values(record.config.update)
            if record.HasField("history"):
                run["history"].append(_values(record.history.item))
        runs.append(run)
    return runs


def _values(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def _records(data):
    """The file is a LevelDB log: blocks of 32 KiB that hold fragments with 7-byte headers."""
    from wandb.proto.wandb_internal_pb2 import Record

    block, header, fragments = 2**15, 7, []
    for start in range(0, len(data), block):
        at, end = start or header, min(start + block, len(data))
        while at + header <= end:
            length, kind = struct.unpack_from("<HB", data, at + 4)
            fragments.append(data[at + header : at + header + length])
            at += header + length
            if kind in (1, 4):  # a whole record, or the last fragment of one
                yield Record.FromString(b"".join(fragments))
                fragments = []
