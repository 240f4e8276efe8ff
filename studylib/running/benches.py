"""Where a command's trials run: here, or on each kind of a cluster's nodes at once."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from studylib.running.bench import Bench, LocalBench
from studylib.running.cluster import read_cluster

T = TypeVar("T")
U = TypeVar("U")


@contextlib.contextmanager
def open_benches(out: Path, force: bool, cluster: Path | None) -> Iterator[list[Bench]]:
    with contextlib.ExitStack() as stack:
        if cluster is None:
            yield [stack.enter_context(LocalBench(out, force))]
            return
        from studylib.running.slurm import SlurmBench

        benches = [stack.enter_context(SlurmBench(out, kind, force)) for kind in read_cluster(cluster)]
        side_by_side(SlurmBench.connect, benches)
        yield list(benches)


def side_by_side(work: Callable[[T], U], items: Sequence[T], threads: int | None = None) -> list[U]:
    """In threads, so that an error or Ctrl-C reaches the caller without waiting for the rest."""
    executor = ThreadPoolExecutor(threads or max(1, len(items)))
    try:
        return list(executor.map(work, items))
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
