"""A process that has imported torch, and forks a fresh model process whenever its worker asks.

Importing takes seconds and forking takes milliseconds. The nursery never starts a thread or CUDA and never sees a
model, so forking it is safe, and no model process inherits anything from another.
"""

import os
import signal
import socket
import sys
import traceback
from multiprocessing.connection import Connection

from lcabench.workers.confinement import die_with_parent


def main(control: socket.socket, device: str | None, confined: bool) -> None:
    die_with_parent()
    from lcabench.workers.model_process import ModelProcess

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the children
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if pid := os.fork():
            os.close(descriptors[0])
            control.sendall(pid.to_bytes(4))
            continue
        try:
            control.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            die_with_parent()
            ModelProcess(device, confined).serve(Connection(descriptors[0]))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)


if __name__ == "__main__":
    _, descriptor, device_name, confinement = sys.argv
    main(socket.socket(fileno=int(descriptor)), device_name or None, confinement == "confined")
