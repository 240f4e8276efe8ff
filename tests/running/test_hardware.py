"""Detection, from what the backends report. No accelerator is needed, and none has been used."""

from types import SimpleNamespace

import pynvml
import pytest

from studylib.catalogue.devices import identify
from studylib.errors import StudyError
from studylib.running import hardware
from studylib.running.sweep import Target

BOTH = ("tensorflow", "jax")
T4 = {"kind": "gpu", "name": "Tesla T4", "generation": 7}
A100 = {"kind": "gpu", "name": "NVIDIA A100-SXM4-80GB", "generation": 8}
TPU_CORE = {"kind": "tpu", "name": "TPU v5 lite", "generation": 0}


def test_like_cards_run_together_and_each_counts_as_a_device():
    found = hardware.assemble(BOTH, {"gpu"}, {backend: {"value": [T4, T4, A100]} for backend in BOTH})
    device, backend = found.choose(None, None)
    assert (device.name, device.max_replicas, backend, found.problems) == ("Tesla T4", 2, "tensorflow", ())
    assert "tf32" in set(found.choose("gpu:2", "jax")[0].native_precisions) - set(device.native_precisions)
    target = Target(device, backend, "quick")
    two = target.scaling_series(target.trial("resnet50"), 64, [2])[0]
    assert (two.n_devices, two.batch_size, two.global_batch_size, two.pinned) == (2, 64, 128, False)


def test_a_cards_memory_comes_from_nvml(monkeypatch):
    for name, reply in {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: 1,
        "nvmlDeviceGetHandleByIndex": lambda _: T4,
        "nvmlDeviceGetName": lambda card: card["name"],
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(total=16e9),
    }.items():
        monkeypatch.setattr(pynvml, name, reply)
    found = hardware.assemble(BOTH, {"gpu"}, {"jax": {"value": [T4, A100]}})
    assert [device.memory_gb for device in found.devices[1:]] == [16, None]


def test_a_tpu_board_is_one_device_reached_through_jax():
    found = hardware.assemble(BOTH, {"tpu"}, {"tensorflow": {"value": []}, "jax": {"value": [TPU_CORE] * 8}})
    target = Target(*found.choose("auto", "auto"), "quick")
    trial = target.trial("resnet50", batch_size=128)
    assert (identify(target.device.name)[0], trial.backend, trial.n_replicas, trial.n_devices) == (
        "tpu-v5e-8",
        "jax",
        8,
        1,
    )
    with pytest.raises(StudyError, match="multiple of 8"):
        target.trial("resnet50", batch_size=12)
    with pytest.raises(StudyError, match="choose from: jax"):
        found.choose("tpu", "tensorflow")


def test_a_gpu_that_no_backend_sees_is_reported():
    found = hardware.assemble(BOTH, {"gpu"}, {"tensorflow": {"value": []}, "jax": {"reason": "cuInit failed"}})
    assert "present but unusable" in found.problems[0]
    assert found.choose(None, None)[0].kind == "cpu"
    with pytest.raises(StudyError, match="cuInit failed"):
        found.choose("gpu", None)


@pytest.mark.parametrize(
    ("printed", "device"),
    [
        ("Tesla V100-SXM2-16GB", "v100"),
        ("NVIDIA GeForce GTX 1080 Ti", "gtx-1080-ti"),
        ("RTX2080Ti", "rtx-2080-ti"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("TPU v3-8", "tpu-v3-8"),
        ("nvidia l4", "l4"),
        *(
            (name, name)
            for name in ("NVIDIA L40S", "NVIDIA RTX 6000 Ada Generation", "GeForce GTX 1080", "RTX 3090 Ti")
        ),
        *((name, name) for name in ("TPU v3-32", "NVIDIA RTX A1000", "Quadro P1000", "A100-SXM4-40GB MIG 1g.5gb")),
    ],
)
def test_names_are_matched_to_the_catalogue_or_kept(printed, device):
    assert identify(printed)[0] == device
