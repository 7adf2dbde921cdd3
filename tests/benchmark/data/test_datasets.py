import gzip
import hashlib
import pickle
import random
import socket
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

from lcabench.benchmark.data import datasets, download
from lcabench.benchmark.data.built_in import cifar10, cifar_batches
from lcabench.benchmark.data.download import Archive
from lcabench.benchmark.data.tracks import CIFAR10, DIGITS, get_track
from lcabench.benchmark.errors import InputError, MissingDataError

pytestmark = pytest.mark.usefixtures("empty_home")

SIZE = 4
NAMES = ["test_batch", *(f"data_batch_{number}" for number in range(1, 6))]
RECORDS = np.random.default_rng(0).integers(0, 10, (6, SIZE, 3073), np.uint8)


def python2_pickle(records, labels_key=b"labels"):
    """A batch in the opcodes of the official Python release, which Python 3 cannot write."""

    def text(value):
        return b"T" + struct.pack("<i", len(value)) + value

    def number(value):
        return b"J" + struct.pack("<i", value)

    empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN" + 2 * number(-1) + b"K\x00tb"
    shape = number(len(records)) + number(3072) + b"\x86"
    array = empty + b"(K\x01" + shape + dtype + b"\x89" + text(records[:, 1:].tobytes()) + b"tb"
    labels = b"](" + b"".join(map(number, records[:, 0])) + b"e"
    return b"\x80\x02}(" + text(b"data") + array + text(labels_key) + labels + b"u."


BINARY = {f"cifar-10-batches-bin/{name}.bin": batch.tobytes() for name, batch in zip(NAMES, RECORDS, strict=True)}
PYTHON = {f"cifar-10-batches-py/{name}": python2_pickle(batch) for name, batch in zip(NAMES, RECORDS, strict=True)}
PYTHON["cifar-10-batches-py/batches.meta"] = b"\x80\x02}."


@pytest.fixture
def miniature(monkeypatch):
    """Makes RECORDS the official release."""
    monkeypatch.setattr(cifar_batches, "TEST_SIZE", SIZE)
    for split, records in (("test", RECORDS[0]), ("train", RECORDS[1:])):
        monkeypatch.setitem(cifar10.SOURCE.digests, split, hashlib.sha256(records.tobytes()).hexdigest())


def assert_installed(split, records):
    dataset, records = datasets.load(CIFAR10, split), records.reshape(-1, 3073)
    assert (dataset.labels == records[:, 0]).all()
    assert (dataset.images == records[:, 1:].reshape(-1, 3, 32, 32)).all()


def splits_added(path):
    datasets.add(CIFAR10, path)
    return [split for split in ("test", "train") if cifar10.SOURCE.holds(CIFAR10, split)]


def files_in(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file() and not path.name.endswith("lock"))


def test_the_official_binary_release(shared, tmp_path):
    subprocess.run([sys.executable, shared / "data" / "unpack-cifar10", tmp_path / "release"], check=True)
    assert splits_added(tmp_path / "release") == ["test", "train"]

    test, train = datasets.load(CIFAR10), datasets.load(CIFAR10, "train")
    assert test.labels[:5].tolist() == [3, 8, 8, 0, 6]
    assert np.bincount(test.labels).tolist() == [CIFAR10.test_size // 10] * 10
    assert np.bincount(train.labels).tolist() == [5000] * 10
    sample = train.pixels(slice(None, None, 10)).astype(float)
    assert sample.mean(axis=(0, 2, 3)) == pytest.approx(CIFAR10.mean, abs=0.004)
    assert sample.std(axis=(0, 2, 3)) == pytest.approx(CIFAR10.std, abs=0.004)


@pytest.mark.filterwarnings("ignore")  # NumPy dislikes its own old pickles
def test_the_official_test_batch_in_the_python_format(shared, pack):
    records = np.fromfile(shared / "data" / "cifar10" / "test_batch.bin", np.uint8).reshape(-1, 3073)
    content = python2_pickle(records)
    assert (pickle.loads(content, encoding="latin1")["data"] == records[:, 1:]).all()  # as torchvision reads it
    assert splits_added(pack("release", {"test_batch": content})) == ["test"]
    assert_installed("test", records)


@pytest.mark.usefixtures("miniature")
class TestAdd:
    @pytest.mark.parametrize("files", [BINARY, PYTHON], ids=["binary", "python"])
    @pytest.mark.parametrize("name", ["folder", "a.tar.gz", "a.tar", "a.tar.xz", "a.zip"])
    def test_packed_or_unpacked(self, pack, name, files):
        assert splits_added(pack(name, files)) == ["test", "train"]
        assert_installed("test", RECORDS[0])
        assert_installed("train", RECORDS[1:])

    @pytest.mark.parametrize("name", ["downloads", "downloads.zip"])
    def test_the_archive_inside_a_folder_or_a_zip(self, pack, name):
        path = pack(name, {"cifar-10-python.tar.gz": pack("inner.tar.gz", PYTHON).read_bytes()})
        assert splits_added(path) == ["test", "train"]

    def test_the_archive_beside_cifar100(self, pack):
        files = {"cifar-10-python.tar.gz": pack("inner.tar.gz", PYTHON).read_bytes(), "cifar-100-python/meta": b""}
        assert splits_added(pack("data", files)) == ["test", "train"]

    def test_the_archive_beside_an_interrupted_unpacking(self, pack):
        files = {"cifar-10-python.tar.gz": pack("inner.tar.gz", PYTHON).read_bytes(), "py/data_batch_4": b"\x80"}
        assert splits_added(pack("data", files)) == ["test", "train"]

    @pytest.mark.parametrize("protocol", [2, 3, 4, 5])
    def test_a_batch_pickled_again_by_python_3(self, pack, protocol):
        batch = {"data": RECORDS[0, :, 1:].copy(), "labels": RECORDS[0, :, 0].tolist()}
        assert splits_added(pack("folder", {"test_batch": pickle.dumps(batch, protocol)})) == ["test"]

    @pytest.mark.parametrize("content", [RECORDS[0].tobytes(), python2_pickle(RECORDS[0])], ids=["binary", "python"])
    def test_the_test_batch_alone_under_any_name(self, pack, content):
        assert not datasets.installed(CIFAR10)
        assert splits_added(pack("folder", {"download": content}) / "download") == ["test"]
        assert datasets.installed(CIFAR10)
        assert_installed("test", RECORDS[0])
        with pytest.raises(MissingDataError, match="train set is not installed"):
            datasets.load(CIFAR10, "train")

    @pytest.mark.parametrize(
        ("files", "message"),
        [
            ({"test_batch.bin": b""}, "has 0 bytes"),
            ({"test_batch.bin": b"<!doctype html>"}, "another kind of file"),
            ({"test_batch.bin": RECORDS[0].tobytes()[:-1]}, "truncated"),
            ({"test_batch": python2_pickle(RECORDS[0])[:5000]}, "truncated"),
            ({"test_batch": pickle.dumps([1, 2, 3])}, "something other than a CIFAR-10 batch"),
            ({"test_batch.bin": RECORDS[0, ::-1].tobytes()}, "test images or labels .* differ"),
            (BINARY | {"cifar-10-batches-bin/data_batch_3.bin": RECORDS[0].tobytes()}, "train images .* differ"),
            ({"data_batch_1.bin": RECORDS[1].tobytes()}, "holds no test_batch"),
            ({"notes.txt": b""}, "holds no test_batch"),
            ({"cifar-100-python/meta": b"", "cifar-100-python/test": b""}, "CIFAR-100"),
            ({"test_batch.bin": bytes(SIZE * 3074)}, "CIFAR-100"),
            ({"test_batch": python2_pickle(RECORDS[0], b"fine_labels")}, "CIFAR-100"),
        ],
    )
    @pytest.mark.parametrize("name", ["folder", "a.tar.gz"])
    def test_a_wrong_file_installs_nothing(self, pack, name, files, message, empty_home):
        with pytest.raises(InputError, match=message):
            datasets.add(CIFAR10, pack(name, files))
        assert files_in(empty_home) == []

    def test_a_missing_path(self, tmp_path):
        with pytest.raises(InputError, match=r"Cannot open .*nowhere"):
            datasets.add(CIFAR10, tmp_path / "nowhere")

    def test_a_compressed_file_that_is_no_archive(self, pack):
        with pytest.raises(InputError, match="Unpack it"):
            datasets.add(CIFAR10, pack("folder", {"batch.gz": gzip.compress(RECORDS[0].tobytes())}) / "batch.gz")

    def test_an_oversized_member(self, pack):
        with pytest.raises(InputError, match="too large"):
            datasets.add(CIFAR10, pack("a.zip", {"test_batch": bytes(SIZE * cifar_batches.MAX_BYTES_PER_IMAGE + 1)}))

    def test_a_pickle_runs_no_code(self, pack, tmp_path):
        class Touches:
            def __reduce__(self):
                return open, (str(tmp_path / "touched"), "w")

        with pytest.raises(InputError):
            datasets.add(CIFAR10, pack("folder", {"test_batch": pickle.dumps({"data": Touches()})}))
        assert not (tmp_path / "touched").exists()

    @pytest.mark.parametrize("name", ["a.tar.gz", "a.tar", "a.tar.xz", "a.zip"])
    def test_a_damaged_archive_is_refused_or_yields_the_right_data(self, pack, name):
        path, generator, refused = pack(name, PYTHON), random.Random(0), 0
        valid = path.read_bytes()
        for _ in range(100):
            content = bytearray(valid[: generator.choice([None, None, generator.randrange(1, len(valid))])])
            near_an_end = generator.randrange(-500, 500)  # where the headers are
            content[generator.choice([near_an_end, generator.randrange(len(valid))]) % len(content)] ^= 0x55
            path.write_bytes(content)
            try:
                datasets.add(CIFAR10, path)
            except InputError:
                refused += 1
            else:
                assert_installed("test", RECORDS[0])
        assert refused > 20

    def test_an_installed_file_that_was_damaged_is_never_used(self, pack, empty_home):
        datasets.add(CIFAR10, pack("folder", BINARY))
        path = empty_home / "data" / "cifar10" / "test.npy"
        valid = path.read_bytes()
        changed = [valid.replace(*change, 1) for change in ((b"}", b"("), (b"|u1", b"|i1"), (b"4, 3073", b"2, 6146"))]
        for content in (b"", valid[:50], valid[:-1], valid[:-1] + b"\xff", *changed):
            path.write_bytes(content)
            with pytest.raises(MissingDataError, match="damaged"):
                datasets.load(CIFAR10)


@pytest.fixture
def server(miniature, pack, monkeypatch):
    """Serves the miniature release on loopback."""

    class Handler(BaseHTTPRequestHandler):
        status, resumes, drop_after, announces_length = 200, True, None, True
        body = pack("release.tar.gz", PYTHON).read_bytes()
        starts = []  # noqa: RUF012

        def do_GET(self):
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-")) if self.resumes else 0
            self.starts.append(start)
            status = 416 if start >= len(self.body) else 206 if start else 200
            self.send_response(status if self.status == 200 else self.status)
            if self.announces_length:
                self.send_header("Content-Length", len(self.body[start:]))
            self.end_headers()
            self.wfile.write(self.body[start:][: self.drop_after])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        url = f"http://127.0.0.1:{http.server_port}/cifar-10-python.tar.gz"
        monkeypatch.setattr(cifar10.SOURCE, "archive", Archive(url, hashlib.md5(Handler.body).hexdigest()))
        monkeypatch.setattr(download, "RETRY_SECONDS", (0, 0))
        yield Handler
        http.shutdown()


class TestDownload:
    def test_reports_progress_and_keeps_only_the_data(self, server, empty_home):
        reports = []
        datasets.download(CIFAR10, lambda *report: reports.append(report))
        assert reports == sorted(reports)
        assert reports[-1] == (len(server.body), len(server.body))
        assert files_in(empty_home) == ["test.npy", "train.npy"]

    @pytest.mark.parametrize("announces_length", [True, False])
    def test_happens_on_first_use_only(self, server, announces_length, capsys):
        server.announces_length = announces_length
        assert [len(datasets.ensure(CIFAR10)), len(datasets.ensure(CIFAR10, "train"))] == [SIZE, 5 * SIZE]
        assert server.starts == [0]
        assert capsys.readouterr().out == ""

    @pytest.mark.parametrize(
        ("fault", "message"),
        [
            ({"status": 404}, "the server answered 404"),
            ({"body": b"<html>Sign in to the network</html>"}, "wrong checksum"),
            ({"drop_after": 0}, "the connection broke"),
        ],
    )
    def test_a_failure_names_its_cause_and_the_way_round(self, server, fault, message, empty_home):
        for name, value in fault.items():
            setattr(server, name, value)
        with pytest.raises(MissingDataError, match=f"{message}.*lcabench data add cifar10 PATH"):
            datasets.download(CIFAR10)
        assert not datasets.installed(CIFAR10)

    def test_goes_on_after_each_dropped_connection(self, server):
        server.drop_after = 5000
        datasets.download(CIFAR10)
        assert server.starts == list(range(0, len(server.body), 5000))
        assert_installed("train", RECORDS[1:])

    def test_gives_up_on_a_server_that_drops_and_cannot_resume(self, server):
        server.drop_after, server.resumes = 5000, False
        with pytest.raises(MissingDataError, match="the connection broke"):
            datasets.download(CIFAR10)
        server.drop_after = None
        datasets.download(CIFAR10)
        assert_installed("test", RECORDS[0])

    def test_goes_on_after_a_killed_process(self, server, empty_home):
        server.drop_after = 10_000
        code = f"""
import os, signal, time
from lcabench.benchmark.data import datasets, download, tracks
datasets.source_of("cifar10").archive = download.{cifar10.SOURCE.archive!r}
time.sleep = lambda seconds: os.kill(os.getpid(), signal.SIGKILL)
datasets.download(tracks.CIFAR10)"""
        assert subprocess.run([sys.executable, "-c", code]).returncode == -9
        server.drop_after = None
        datasets.download(CIFAR10)
        assert server.starts == [0, 10_000]
        assert files_in(empty_home) == ["test.npy", "train.npy"]

    @pytest.mark.parametrize("left", ["whole", "damaged"])
    def test_what_an_earlier_run_left_is_checked(self, server, empty_home, left):
        (empty_home / "data").mkdir(parents=True)
        (empty_home / "data/.cifar10.download").write_bytes(server.body if left == "whole" else bytes(100))
        datasets.download(CIFAR10)
        assert server.starts == ([len(server.body)] if left == "whole" else [100, 0])
        assert_installed("test", RECORDS[0])

    def test_a_second_caller_waits_for_the_first(self, server, monkeypatch):
        monkeypatch.setattr(download, "WAITING_REPORT_SECONDS", 0.01)
        started, waiting = threading.Event(), threading.Event()
        with ThreadPoolExecutor() as pool:
            first = pool.submit(datasets.download, CIFAR10, lambda *_: (started.set(), waiting.wait(30)))
            assert started.wait(30)
            datasets.download(CIFAR10, lambda *_: waiting.set())
            first.result()
        assert (waiting.is_set(), server.starts) == (True, [0])

    def test_nobody_listens(self, server, monkeypatch):
        with socket.socket() as reserved:
            reserved.bind(("127.0.0.1", 0))
            url = f"http://127.0.0.1:{reserved.getsockname()[1]}/release.tar.gz"
            monkeypatch.setattr(cifar10.SOURCE, "archive", Archive(url, ""))
            with pytest.raises(MissingDataError, match="cannot be reached"):
                datasets.download(CIFAR10)


def test_the_address_and_checksum_are_torchvisions():
    from torchvision.datasets import CIFAR10 as THEIRS

    assert cifar10.Cifar10Source.archive == (THEIRS.url, THEIRS.tgz_md5)


def test_digits_are_scikit_learns():
    theirs, test, train = load_digits(), datasets.load(DIGITS), datasets.load(DIGITS, "train")
    assert len(test) == DIGITS.test_size
    assert len(train) + len(test) < len(theirs.target)
    for ours, rows in ((train, slice(len(train))), (test, slice(-len(test), None))):
        assert (ours.labels == theirs.target[rows]).all()
        assert np.abs(ours.pixels(slice(None))[:, 0] - theirs.images[rows] / 16).max() < 0.51 / 255
    pixels = train.pixels(slice(None))
    assert (pixels.mean(), pixels.std()) == pytest.approx(DIGITS.mean + DIGITS.std, abs=1e-4)


def test_digits_take_no_files():
    with pytest.raises(InputError, match="needs no files"):
        datasets.add(DIGITS, Path("digits"))


def test_tracks_by_name():
    assert get_track(" CIFAR10 ") is CIFAR10
    with pytest.raises(InputError, match="Choose from cifar10, digits"):
        get_track("mnist")
