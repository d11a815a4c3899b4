"""`railwatch job summary` beside HolisticTraceAnalysis, each as a whole process, on the same traces."""

import compileall
import gzip
import itertools
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
TRACES = ROOT.parent / "shared/data/job-profiles/kineto"
# HTA fails on the one other set.
SETS = ("two-of-128-ranks", "a100-nccl-metadata", "mtia")
REPEATS = 5
# The target: this many times as fast as HTA, in no more memory.
MIN_SPEEDUP = 5
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1])
print(analysis.get_temporal_breakdown(visualize=False))
"""


def multiply(source, folder, times):
    """The same traces again, under new ranks. Returns how many there are."""
    texts = [gzip.decompress(path.read_bytes()) for path in sorted(source.glob("*.json.gz"))] * times
    folder.mkdir()
    for rank, text in enumerate(texts):
        # HTA finds a trace's rank in its text, so one that has none is given one.
        text, named = re.subn(rb'"rank": ?[0-9]+', b'"rank": %d' % rank, text, count=1)
        text = text if named else text.replace(b"{", b'{"distributedInfo": {"rank": %d},' % rank, 1)
        text = re.sub(rb'"world_size": ?[0-9]+', b'"world_size": 128', text, count=1)
        (folder / f"{rank}.json.gz").write_bytes(gzip.compress(text, 6))
    return len(texts)


def wall_s(command):
    start_s = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start_s


def peak_mib(command, every_s=0.005):
    """Of the process and its children together, in a run of its own, since sampling slows it."""
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    most_bytes = 0
    while process.poll() is None:
        try:
            family = (process, *process.children(recursive=True))
            most_bytes = max(most_bytes, sum(each.memory_full_info().pss for each in family))
        except psutil.Error:
            continue
        time.sleep(every_s)
    return most_bytes / 2**20


def main():
    if not TRACES.exists():
        sys.exit("this needs the public traces in ../shared/data")
    hta_python = ROOT / ".venv-peers/bin/python"
    # As installing a package does, and has for HTA.
    for source in ("core", "tui"):
        compileall.compile_dir(ROOT / source, quiet=1)
    print("traces                 ranks  railwatch s   HTA s  times  railwatch MiB  HTA MiB")
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        for name, times in itertools.product(sys.argv[1:] or SETS, (1, 10)):
            folder = Path(scratch, f"{name}-{times}")
            ranks = multiply(TRACES / name, folder, times)
            own = [Path(sys.executable).with_name("railwatch"), "job", "summary", folder, "--json"]
            commands = own, [hta_python, "-c", HTA, folder]
            own_mib, peer_mib = map(peak_mib, commands)
            runs = [list(map(wall_s, commands)) for _ in range(REPEATS if name != "mtia" else 1)]
            own_s, peer_s = map(statistics.median, zip(*runs, strict=True))
            results = f"{own_s:>13.2f}{peer_s:>8.2f}{peer_s / own_s:>7.1f}{own_mib:>15.0f}{peer_mib:>9.0f}"
            print(f"{name:<22}{ranks:>6}{results}", flush=True)
            missed |= peer_s < MIN_SPEEDUP * own_s or own_mib > peer_mib
    sys.exit("missed a target" if missed else 0)


if __name__ == "__main__":
    main()
