"""`make speed`: every benchmark, or those named, each in a process of its own."""

import subprocess
import sys

BENCHMARKS = (
    "lca",
    "attacks",
    "corruptions",
    "protocol",
    "audit",
    "worst_case",
    "noise",
    "service",
    "workers",
    "interfaces",
)

names = sys.argv[1:] or BENCHMARKS
if unknown := set(names) - set(BENCHMARKS):
    sys.exit(f"There is no benchmark {min(unknown)!r}. Choose from {', '.join(BENCHMARKS)}.")
sys.exit(
    max(abs(subprocess.run([sys.executable, "-m", f"tests.speed.{name}"], check=False).returncode) for name in names)
)
