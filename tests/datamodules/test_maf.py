import hashlib
import io
import os
import pickle
import shutil
import socket
import tarfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from densities import gas_frame
from published import published_flow
from runs import callbacks, result, saved

from ocnode.datamodules import maf_archive
from ocnode.datamodules.maf import BSDS300, Gas, Hepmass, Miniboone, Power
from ocnode.errors import OcnodeError

pytestmark = pytest.mark.usefixtures("workplace")
ROOT = Path("small/maf/data")


def splits(kind, path=str(ROOT), **keys):
    data = kind(path, **keys)
    data.load()
    return [data.splits[name].numpy() for name in ("train", "val", "test")]


def assert_parts(parts, sizes, rows):
    assert [len(part) for part in parts] == sizes
    np.testing.assert_allclose(np.concatenate(parts), rows, rtol=1e-6, atol=1e-6)


def test_power_takes_the_published_random_numbers_in_their_order():
    rows, rng = np.load(ROOT / "power/data.npy"), np.random.RandomState(42)
    rng.shuffle(rows)
    voltage, active, meters = rng.rand(119, 1), rng.rand(119, 1), rng.rand(119, 3)
    noise = np.hstack([0.001 * active, 0.01 * voltage, meters, np.zeros((119, 1))])
    rows = np.delete(rows, [1, 3], axis=1) + noise
    assert_parts(splits(Power), [98, 10, 11], (rows - rows[:108].mean(0)) / rows[:108].std(0))


def test_gas_drops_the_first_of_each_positively_correlated_pair():
    frame = gas_frame()[["S2", "S4", "S5", "S6", "S7", "S8", "S9", "S10"]]
    assert_parts(splits(Gas), [41, 4, 5], (frame - frame.mean()) / frame.std())


def test_hepmass_keeps_the_signal_and_drops_features_that_pile_up_at_their_minimum():
    kept = [f"f{index}" for index in range(27) if index not in (5, 9, 13, 17, 21, 25)]
    files = (ROOT / f"hepmass/1000_{part}.csv" for part in ("train", "test"))
    train, test = (pd.read_csv(file)[kept][1::2] for file in files)
    expected = (pd.concat([train, test]) - train.mean()) / train.std()
    assert_parts(splits(Hepmass), [59, 6, 10], expected)


def test_miniboone_is_standardised_without_its_test_rows():
    rows = np.load(ROOT / "miniboone/data.npy")
    parts = splits(Miniboone)
    assert_parts(parts, [98, 10, 11], (rows - rows[:108].mean(0)) / rows[:108].std(0))
    np.testing.assert_array_equal(splits(Miniboone, validation_rows=4)[1], parts[1][::3])


def test_bsds300_is_unchanged():
    with h5py.File(ROOT / "BSDS300/BSDS300.hdf5") as file:
        rows = np.concatenate([file[key] for key in ("train", "validation", "test")])
    assert_parts(splits(BSDS300, "small/maf"), [100, 5, 7], rows)


@pytest.mark.parametrize("kind", [Power, Gas, Miniboone, BSDS300])
def test_a_truncated_file_is_named(kind):
    shutil.copytree(ROOT, "cut")
    file = Path("cut", kind.members[0])
    os.truncate(file, file.stat().st_size // 2)
    with pytest.raises(OcnodeError, match=f"{file}.* is damaged"):
        splits(kind, "cut")


def test_other_sizes_than_the_published_are_named(caplog, monkeypatch):
    splits(Hepmass)
    assert "(59, 6, 10) training, validation and test rows, not the published" in caplog.text
    caplog.clear()
    monkeypatch.setattr(Hepmass, "published", (59, 6, 10))
    splits(Hepmass)
    assert not caplog.text


@pytest.mark.parametrize("function", [os.mkdir, pd.DataFrame.to_pickle])
def test_a_pickle_runs_nothing(function):
    class Call:
        def __reduce__(self):
            return function, (pd.DataFrame(), "made")[function is os.mkdir :]

    Path("gas").mkdir()
    Path(Gas.members[0]).write_bytes(pickle.dumps(Call()))
    with pytest.raises(OcnodeError, match="not the MAF archive's file"):
        splits(Gas, ".")
    assert not Path("made").exists()


@pytest.fixture
def archive(workplace, monkeypatch):
    """The bytes of a miniature that passes for the archive, with a member that points outside."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as members:
        members.addfile(tarfile.TarInfo("../outside"))
        members.add(ROOT, "data")
        filler = tarfile.TarInfo("data/mnist")  # the client keeps only whole chunks of 512 KiB
        filler.size = 2**19
        members.addfile(filler, io.BytesIO(np.random.default_rng(0).bytes(filler.size)))
    monkeypatch.setenv("OCNODE_CACHE", str(workplace / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(maf_archive, "MD5", hashlib.md5(packed.getvalue()).hexdigest())
    monkeypatch.setattr(maf_archive, "RETRIES", 0)
    return packed.getvalue()


@pytest.fixture
def server(archive, monkeypatch):
    """Serves its `content` up to the byte `end`, and lists the offsets that it was asked for."""
    state = SimpleNamespace(content=archive, end=None, offsets=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            start, size = int(self.headers.get("Range", "bytes=0-")[6:-1]), len(state.content)
            state.offsets.append(start)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", size - start)
            self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
            self.end_headers()
            with suppress(ConnectionError):  # the client leaves an answer that it only probed
                self.wfile.write(state.content[start : state.end])

        def log_message(self, *_):
            """Keep the command's output apart."""

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        Thread(target=http.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(maf_archive, "URL", f"http://127.0.0.1:{http.server_port}/data.tar.gz")
        yield state
        http.shutdown()


def test_a_download_resumes_happens_once_and_unpacks_only_what_is_needed(server, capsys):
    server.end = len(server.content) - 1000
    with pytest.raises(OcnodeError, match="Repeat the command to resume"):
        splits(Power, None)
    server.end = None
    np.testing.assert_array_equal(splits(Power, None)[0], splits(Power)[0])
    assert "100%" in capsys.readouterr().err
    assert server.offsets[-1] > 0

    server.offsets.clear()
    splits(Hepmass, None)
    assert not server.offsets
    written = {str(file) for file in Path("cache").rglob("[!.]*") if file.is_file()}
    names = ("data.tar.gz", *(f"data/{name}" for name in Power.members + Hepmass.members))
    assert written == {f"cache/maf/{name}" for name in names}


def test_a_download_with_another_checksum_is_not_unpacked(server):
    server.content += b"\0"
    with pytest.raises(OcnodeError, match=r"data\.tar\.gz is damaged.*MD5"):
        splits(Gas, None)
    assert not Path("cache/maf/data").exists()


def test_without_a_network_one_message_says_which_file_to_put_where(archive, monkeypatch):
    with socket.socket() as closed:  # ours, and not listening
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/data.tar.gz"
        monkeypatch.setattr(maf_archive, "URL", url)
        with pytest.raises(OcnodeError) as failure:
            splits(Gas, None)
    place = Path("cache/maf/data.tar.gz").resolve()
    assert f"fetch {url} elsewhere and save it as {place}." in str(failure.value)
    place.write_bytes(archive)
    np.testing.assert_array_equal(splits(Gas, None)[0], splits(Gas)[0])


def test_a_mistyped_folder_starts_no_download(server):
    with pytest.raises(OcnodeError, match=r"typo holds neither power/data\.npy nor data\.tar\.gz"):
        splits(Power, "typo")
    assert not server.offsets and not Path("typo").exists()


def test_the_released_flow_scores_real_miniboone_rows_as_it_does_in_python(ocnode, shared):
    keys = ("data.path=small/maf", "data.batch_size=2", "model.compile=false", "model.steps=1")
    keys += ("wandb.mode=disabled", "run_dir=run", callbacks(Signal={"step": 1}))
    ocnode("fit", "--preset", "thesis/miniboone", *keys, status=143)
    flow = published_flow(np.load(shared("golden/miniboone_weights.npz")), torch.float32)
    flow.steps, checkpoint = 4, saved("run")
    checkpoint["state_dict"] |= flow.field.state_dict(prefix="model.field.")
    checkpoint["state_dict"]["model._extra_state"] = flow.get_extra_state()
    torch.save(checkpoint, "run/last.ckpt")

    np.save("rows.npy", rows := np.load(shared("data/miniboone/test.npy"))[:20])
    ocnode("test", "--run", "run", "data.path=rows.npy")
    (folder,) = Path("run/evaluations").iterdir()
    assert result(folder)["metrics"]["test/nll"] == pytest.approx(
        -flow.log_prob(rows).mean().item()
    )
