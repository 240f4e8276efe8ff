"""What this machine has, which of it the backends can use, and why not the rest."""

import importlib.metadata
import importlib.util
import os
import platform
import shutil
import sys
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from studylib import host
from studylib.backends import DEFAULT, REGISTRY, those
from studylib.errors import StudyError, one_of
from studylib.running.workers import Workers
from studylib.timing import sensors
from studylib.trial import BACKENDS, Device, Machine

NVIDIA_VENDOR, GOOGLE_VENDOR = "0x10de", "0x1ae0"
TPU_PCI_IDS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}
AMPERE = 8  # the first generation with TF32 and bfloat16
_HALF_FLAGS = {
    "mixed_bfloat16": {"avx512_bf16", "amx_bf16", "bf16"},
    "mixed_float16": {"avx512_fp16", "amx_fp16", "asimdhp"},
}


@dataclass(frozen=True)
class Hardware:
    machine: Machine
    devices: tuple[Device, ...]  # the CPU comes first
    problems: tuple[str, ...] = ()

    def choose(self, device: str | None, backend: str | None) -> tuple[Device, str]:
        """The device and backend asked for; by default an accelerator, and the first backend that can use it."""
        named = {label(found): found for found in self.devices}
        if device in (None, "auto"):
            chosen = self.devices[min(1, len(self.devices) - 1)]
        elif (wanted := "gpu:0" if device == "gpu" else str(device)) in named:
            chosen = named[wanted]
        else:
            advice = " ".join([f"Choose from: auto, {', '.join(named)}.", *self.problems])
            raise StudyError(f"This machine has no usable device {device!r}. {advice}")
        if not chosen.backends:
            raise StudyError(f"No backend is installed. Run `pip install {DEFAULT}`.")
        if backend in (None, "auto"):
            return chosen, chosen.backends[0]
        if one_of("backend", backend, BACKENDS) not in chosen.backends:
            cause = "cannot use this device" if backend in installed_backends() else "is not installed"
            raise StudyError(f"{backend} {cause}. On {label(chosen)}, choose from: {', '.join(chosen.backends)}.")
        return chosen, str(backend)


def label(device: Device) -> str:
    return f"gpu:{device.index}" if device.kind == "gpu" else device.kind


def installed_backends() -> tuple[str, ...]:
    return tuple(backend for backend in BACKENDS if importlib.util.find_spec(backend))


def software(backend: str) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ("keras", "numpy", *REGISTRY[backend].distributions):
        try:
            versions[name.removesuffix("-cpu")] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return versions | REGISTRY[backend].switches()


def detect(workers: Workers, always_ask: bool = False) -> Hardware:
    """Asking a backend costs its import, so by default it is asked only on a sign of an accelerator."""
    backends = installed_backends()
    present = _kinds_present()
    replies = (
        {b: workers.do(b, "accelerators", {}) for b in backends}
        if present or always_ask or importlib.util.find_spec("libtpu")
        else {}
    )
    return assemble(backends, present, replies)


def assemble(backends: tuple[str, ...], present: set[str], replies: dict[str, dict[str, Any]]) -> Hardware:
    """Joins the kinds of accelerator that the system shows with those that each backend reports."""
    seen = {backend: reply.get("value", []) for backend, reply in replies.items()}
    accelerators = [*_gpus(seen), *_tpus(seen)]
    cores, flags = host.usable_cores(), host.cpu_flags()
    machine = Machine(
        host.cpu_name(), cores, round(host.memory_bytes() / 2**30), tuple(found.name for found in accelerators)
    )
    native = ("float32", *(precision for precision, needed in _HALF_FLAGS.items() if needed & flags))
    name = f"{machine.cpu} ({cores} core{'s' * (cores > 1)})"
    cpu = Device("cpu", name, cores, 0, host.memory_bytes() / 1e9, backends, native)
    problems = [_unusable(kind, replies) for kind in sorted(present - {found.kind for found in accelerators})]
    if sys.platform != "linux":
        problems.append("This is not Linux: memory is not watched, and a large model can exhaust it.")
    return Hardware(machine, (cpu, *accelerators), tuple(problems))


def _gpus(seen: dict[str, list[dict[str, Any]]]) -> list[Device]:
    by_backend = {backend: [card for card in cards if card["kind"] == "gpu"] for backend, cards in seen.items()}
    cards = max(by_backend.values(), key=len, default=[])
    backends = tuple(backend for backend, found in by_backend.items() if len(found) == len(cards))
    devices, memory_gb = [], sensors.card_memory_gb() if cards else {}
    for index, card in enumerate(cards):
        alike = len(list(takewhile(card.__eq__, cards[index:])))
        modern = ("tf32", "mixed_bfloat16") if card["generation"] >= AMPERE else ()
        native = ("float32", "mixed_float16", *modern)
        devices.append(Device("gpu", card["name"], alike, index, memory_gb.get(card["name"]), backends, native))
    return devices


def _tpus(seen: dict[str, list[dict[str, Any]]]) -> list[Device]:
    backend = those(lambda entry: "tpu" in entry.accelerators)[0]
    cores = [core for core in seen.get(backend, []) if core["kind"] == "tpu"]
    if not cores:
        return []
    name = f"{cores[0]['name'].replace('v5 lite', 'v5e').replace('v6 lite', 'v6e')}-{len(cores)}"
    return [Device("tpu", name, len(cores), 0, None, (backend,), ("float32", "mixed_bfloat16"))]


def _kinds_present() -> set[str]:
    kinds = set()
    if shutil.which("nvidia-smi") or any(Path(node).exists() for node in ("/dev/nvidiactl", "/dev/nvidia0")):
        kinds.add("gpu")
    if any(name in os.environ for name in ("TPU_NAME", "TPU_ACCELERATOR_TYPE")) or Path("/dev/accel0").exists():
        kinds.add("tpu")
    for slot in Path("/sys/bus/pci/devices").glob("*"):
        vendor, product, purpose = (host.read(slot / name).strip() for name in ("vendor", "device", "class"))
        if vendor == NVIDIA_VENDOR and purpose.startswith("0x03"):
            kinds.add("gpu")
        if vendor == GOOGLE_VENDOR and product in TPU_PCI_IDS:
            kinds.add("tpu")
    return kinds


def _unusable(kind: str, replies: dict[str, dict[str, Any]]) -> str:
    errors = "".join(f" {backend} said: {reply['reason']}" for backend, reply in replies.items() if "reason" in reply)
    if kind == "tpu":
        return f"A TPU is present but unusable. Install `jax[tpu]`, and stop any process that holds it.{errors}"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        remedy = "CUDA_VISIBLE_DEVICES hides it; unset that."
    elif not shutil.which("nvidia-smi"):
        remedy = "No NVIDIA driver was found (no nvidia-smi); install one."
    else:
        remedy = "Check that `nvidia-smi` works, then install the CUDA libraries: `pip install '.[cuda]'`."
    return f"An NVIDIA GPU is present but unusable. {remedy}{errors}"
