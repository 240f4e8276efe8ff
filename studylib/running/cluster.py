"""`cluster.yml`: an entry for each kind of node."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from studylib.errors import StudyError, one_of, whole_number
from studylib.files import decode, read_bytes

_TEXT = ("partition", "gres", "mem", "account", "qos", "constraint", "nodelist", "exclude")
_COUNTS = ("cpus_per_task", "array_parallelism", "trials_per_job")
_KEYS = (*_TEXT, *_COUNTS, "time", "exclusive", "setup", "name")
_EXAMPLE = "Write, for example: nodes: {v100: {partition: gpu, gres: 'gpu:v100:1', time: '2:00:00'}}"


@dataclass(frozen=True)
class NodeKind:
    name: str
    sbatch: dict[str, Any]  # as submitit takes them
    trials_per_job: int

    @property
    def wants_gpu(self) -> bool:
        return "gpu" in self.sbatch.get("gres", "")


def read_cluster(path: Path) -> list[NodeKind]:
    import yaml

    try:
        # Every value stays text: plain YAML would read the time 1:30:00 as the number 5400.
        document = yaml.load(decode(read_bytes(path, 1_000_000)), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise StudyError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(document, dict):
        raise StudyError(f"{path} lists no kind of node. {_EXAMPLE}")
    shared, nodes = document.pop("defaults", {}), document.get("nodes", document)
    if isinstance(nodes, list) and all(isinstance(entry, dict) for entry in nodes):
        nodes = {f"{entry.get('name') or entry.get('partition')} ({n})": entry for n, entry in enumerate(nodes, 1)}
    if not (nodes and isinstance(nodes, dict) and all(isinstance(e, dict) for e in (shared, *nodes.values()))):
        raise StudyError(f"{path} lists no kind of node. {_EXAMPLE}")
    try:
        return [_node_kind(name, shared | entry) for name, entry in nodes.items()]
    except StudyError as error:
        raise StudyError(f"{path}: {error}") from error


def _node_kind(name: str, entry: dict[str, Any]) -> NodeKind:
    for key in entry:
        one_of(f"key in {name}:", key, _KEYS)
    if not entry.get("partition"):
        raise StudyError(f"{name} has no partition. Give one of those that `sinfo` lists.")
    sbatch: dict[str, Any] = {key: str(entry[key]).strip() for key in _TEXT if entry.get(key)}
    sbatch |= {key: whole_number(f"{name}'s {key}", entry[key]) for key in _COUNTS if key in entry}
    sbatch["time"] = _minutes(name, str(entry.get("time", "60")))
    if (
        one_of(f"value for {name}'s exclusive", str(entry.get("exclusive", "false")).lower(), ("true", "false"))
        == "true"
    ):
        sbatch["exclusive"] = True
    if setup := entry.get("setup"):
        sbatch["setup"] = [setup] if isinstance(setup, str) else list(map(str, setup))
    trials_per_job = sbatch.pop("trials_per_job", 20)
    return NodeKind(name, sbatch, trials_per_job)


def _minutes(name: str, written: str) -> int:
    """Slurm's own forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if found := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", written.strip()):
        parts = [int(part) for part in found[2].split(":")]
        units = (60, 1, 1 / 60) if found[1] or len(parts) == 3 else (1, 1 / 60)
        if minutes := math.ceil(1440 * int(found[1] or 0) + sum(p * u for p, u in zip(parts, units, strict=False))):
            return minutes
    raise StudyError(f"{name}'s time cannot be {written!r}. Give minutes, or hours:minutes:seconds.")
