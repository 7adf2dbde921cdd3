import socket
from contextlib import closing

import psutil
import pytest

from tests.backends import eventually
from tests.serving import API, Served

MEGABYTE = 2**20


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with closing(Served(tmp_path_factory.mktemp("large"))) as served:
        yield served.start("--workers", "0")


def held_bytes(served):
    """What the service keeps on disk, with the nameless files that it has open."""
    server = psutil.Process(served.server.pid)
    spooled = [file for file in server.open_files() if "spool" in file.path]
    return len(spooled) + sum(path.stat().st_size for path in (served.folder / "home" / "checkpoints").rglob("*"))


def test_a_500_mb_upload_does_not_grow_the_servers_memory(served, tmp_path):
    server = psutil.Process(served.server.pid)
    with (tmp_path / "large.pt").open("w+b") as file:
        file.truncate(500 * MEGABYTE)
        served.http.post(API, files={"file": b"small"})
        before, peak, read = server.memory_info().rss, [], file.read

        class Watched:
            def read(self, size):
                peak.append(server.memory_info().rss)
                return read(16 * size)

        document = served.http.post(API, files={"file": ("large.pt", Watched())}).json()
    assert document["file"]["bytes"] == 500 * MEGABYTE
    assert max(*peak, server.memory_info().rss) - before < 30 * MEGABYTE
    served.http.delete(f"{API}/{document['id']}")
    assert held_bytes(served) < MEGABYTE


@pytest.mark.parametrize("authorised", [True, False])
def test_an_upload_that_is_broken_off_or_refused_leaves_nothing(served, authorised):
    before = held_bytes(served)
    head = (
        f"POST {API} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {100 * MEGABYTE}\r\n"
        f"Authorization: {served.http.headers['Authorization'] if authorised else 'Bearer wrong'}\r\n"
        "Content-Type: multipart/form-data; boundary=b\r\n\r\n"
        '--b\r\nContent-Disposition: form-data; name="file"; filename="model.pt"\r\n\r\n'
    )
    with socket.create_connection(("127.0.0.1", served.port)) as connection:
        connection.sendall(head.encode())
        if authorised:
            connection.sendall(bytes(20 * MEGABYTE))
        else:  # the answer comes before any of the file does
            assert connection.recv(100).startswith(b"HTTP/1.1 401")
    served.http.get("/healthz").raise_for_status()
    eventually(lambda: held_bytes(served) == before, seconds=10)
