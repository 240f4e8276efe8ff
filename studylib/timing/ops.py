"""Where a step's time goes, by kind of op, from the backend's own profiler."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from studylib.errors import TrialFailed
from studylib.timing import throughput
from studylib.timing.stepper import Stepper, backend_module
from studylib.trial import Trial

PROFILED_STEPS = 3
_KINDS = {
    "convolution": re.compile(r"conv(?!ert)", re.IGNORECASE),
    "matrix product": re.compile(r"matmul|einsum|gemm|cublas|\bdot", re.IGNORECASE),
    "pooling": re.compile(r"pool|reduce.window|select.and.scatter", re.IGNORECASE),
}
_CONTAINERS = re.compile(r"while|PartitionedCall|^(Stateless)?If$|^call|^conditional", re.IGNORECASE)


def measure(trial: Trial, stepper: Stepper) -> dict[str, Any]:
    """The step's speed is timed without the profiler, which slows it; the profile gives only shares."""
    measurement = throughput.measure(trial, stepper)
    take = throughput.steps_on_data(trial, stepper)
    with tempfile.TemporaryDirectory() as folder:
        with backend_module(trial.backend).profiler(folder):
            take(PROFILED_STEPS)
            stepper.synchronise()
        profile = b"".join(path.read_bytes() for path in Path(folder).rglob("*.xplane.pb"))
    seconds: dict[str, float] = defaultdict(float)
    for name, spent in _ops(profile, "/host:" if trial.device_kind == "cpu" else "/device:"):
        if not _CONTAINERS.search(name):
            seconds[next((kind for kind, words in _KINDS.items() if words.search(name)), "other")] += spent
    if not any(seconds.values()):
        raise TrialFailed("unsupported", "The profiler recorded no ops on this device.")
    return measurement | {"seconds_by_kind": seconds}


def _ops(profile: bytes, plane_prefix: str) -> Iterator[tuple[str, float]]:
    """Both backends write the same format, in which ops lie among the runtime's own events."""
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    for plane in xplane_pb2.XSpace.FromString(profile).planes:
        if not plane.name.startswith(plane_prefix):
            continue
        for line in plane.lines:
            for event in line.events:
                about = plane.event_metadata[event.metadata_id]
                stats = {plane.stat_metadata[stat.metadata_id].name: stat for stat in event.stats}
                if stat := stats.get("hlo_op") or stats.get("tf_op"):
                    name = (stat.str_value or plane.stat_metadata[stat.ref_value].name).rpartition(":")[2]
                elif line.name == "XLA Ops" or about.name.endswith(f":{about.display_name}"):
                    name = about.display_name or about.name
                else:
                    continue
                yield name, event.duration_ps / 1e12
