"""Peak memory and CPU time of `lcabench data add`, for some videos and for ten times as many.

python -m tests.studies.decoding FOLDER_OF_VIDEOS [COUNT]
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import psutil


def measure(videos, count):
    with tempfile.TemporaryDirectory() as scratch:
        for number, video in enumerate(islice(cycle(videos), count)):
            (link := Path(scratch, "set", str(number % 2), f"{number}.avi")).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(video)
        command = [sys.executable, "-m", "lcabench.cli", "data", "add", "set", f"{scratch}/set"]
        before, peak = os.times(), 0
        process = psutil.Popen(command, env=os.environ | {"LCABENCH_HOME": scratch}, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            time.sleep(0.05)
        seconds = sum(os.times()[2:4]) - sum(before[2:4])
        cache = sum(path.stat().st_size for path in Path(scratch).glob("data/set/*"))
        print(f"{count} videos: peak {peak / 1e6:.0f} MB, {seconds:.1f} s of CPU, a cache of {cache / 1e6:.0f} MB")


if __name__ == "__main__":
    count = int(sys.argv[2]) if sys.argv[2:] else 20
    chosen = sorted(Path(sys.argv[1]).absolute().rglob("*.avi"))[:count]
    for each in (count, 10 * count):
        measure(chosen, each)
