import json
import socket
import subprocess
import sys

import pytest

from lcabench.workers.sandbox.confinement import obstacle

TRIALS = """
import json, os, socket, subprocess, sys, threading
from pathlib import Path
from lcabench.workers.sandbox.confinement import confine

folder, port, bystander = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
if sys.argv[4] == "confined":
    confine(read=[folder / "model"], write=[folder / "upload"])

def works(action):
    try:
        action()
    except OSError:
        return False
    return True

print(json.dumps({name: works(action) for name, action in {
    "read the model": (folder / "model").read_text,
    "write in the upload's folder": (folder / "upload" / "converted").touch,
    "import": lambda: __import__("lcabench.benchmark.protocols.protocol"),
    "start a thread": threading.Thread().start,
    "read the database": (folder / "database").read_text,
    "change the model": lambda: (folder / "model").write_text(""),
    "change a mode": lambda: (folder / "database").chmod(0o666),
    "write elsewhere": (folder / "new").touch,
    "connect": lambda: socket.create_connection(("127.0.0.1", port)),
    "run a program": lambda: subprocess.run([sys.executable, "-V"], stdout=subprocess.DEVNULL),
    "signal another process": lambda: os.kill(bystander, 0),
}.items()}))
"""


def test_a_confined_process_can_do_its_job_and_nothing_else(tmp_path):
    if reason := obstacle():
        pytest.skip(f"needs Landlock and seccomp: {reason}")
    (tmp_path / "upload").mkdir()
    for name in ("model", "database"):
        (tmp_path / name).write_text(name)

    def attempt(mode):
        arguments = [tmp_path, listener.getsockname()[1], bystander.pid, mode]
        return json.loads(subprocess.check_output([sys.executable, "-P", "-c", TRIALS, *map(str, arguments)]))

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
    ):
        confined, free = attempt("confined"), attempt("free")
    assert all(free.values())
    assert [name for name, worked in confined.items() if worked] == list(free)[:4]
