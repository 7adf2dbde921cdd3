"""A process that has loaded torch and the kernels, and forks a fresh model process whenever its worker asks.

Loading takes seconds and forking takes milliseconds. The fork server never starts a thread or CUDA and never sees a
model, so forking it is safe, and no model process inherits anything from another.
"""

import os
import signal
import socket
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from lcabench.benchmark.runtime.startup import lasting
from lcabench.workers.sandbox.confinement import die_with_parent


def main(control: socket.socket, device: str | None, confined: bool) -> None:
    die_with_parent()
    with lasting():
        from lcabench.benchmark import lca
        from lcabench.benchmark.acceleration import cpu
        from lcabench.benchmark.protocols.registry import all_protocols
        from lcabench.workers.sandbox.model_process import ModelProcess

        lca.prepare()  # a confined process could not compile them
        cpu.prepare()
        all_protocols()  # nor could it find the packages that offer them
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the children
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if os.fork():
            os.close(descriptors[0])
            continue
        try:
            control.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            die_with_parent()
            worker = Connection(descriptors[0])
            with suppress(EOFError, ConnectionError):
                worker.send_bytes(os.getpid().to_bytes(4))
                ModelProcess(device, confined).serve(worker)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)


if __name__ == "__main__":
    _, descriptor, device_name, confinement = sys.argv
    main(socket.socket(fileno=int(descriptor)), device_name or None, confinement == "confined")
