"""Time and memory to read a large store: `python benchmarks/store.py`.

The records are the reference run's throughput trials, repeated under new ids.
"""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from studylib import paths
from studylib.results.store import Store

SIZES = (10_000, 100_000)
WRITERS = 8
READ = """
import resource, sys, time
from pathlib import Path
from studylib.results import table
start = time.perf_counter()
rows = len(table.stored(Path(sys.argv[1])))
print(rows, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)
"""


def main() -> None:
    samples = itertools.cycle(r for r in Store(paths.REFERENCE).read(dict) if r["trial"]["task"] == "throughput")
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            for writer in range(WRITERS):
                Store(Path(folder)).extend([next(samples) | {"id": f"{writer}-{n}"} for n in range(size // WRITERS)])
            rows, seconds, gb = subprocess.check_output([sys.executable, "-c", READ, folder], text=True).split()
        print(json.dumps({"results": int(rows), "seconds": round(float(seconds), 2), "peak_gb": round(float(gb), 2)}))


if __name__ == "__main__":
    main()
