"""A card that torch cannot use. The machine is a folder, with a script for nvidia-smi."""

import sys
from functools import partial

import pytest
import torch

from sqlverdict.errors import InputError
from sqlverdict_train.cli.ask import ask
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.modeling import devices, gpu_faults
from sqlverdict_train.modeling.devices import check_gpu, choose_device
from sqlverdict_train.modeling.gpu_faults import compiler_fault, gpu_fault
from sqlverdict_train.stages import sft

pytestmark = pytest.mark.cpu_only("it needs a torch that has no GPU")

PCI = {"sys/bus/pci/devices/0/vendor": "0x10de", "sys/bus/pci/devices/0/class": "0x030200"}
DRIVER = {"proc/driver/nvidia/version": ""}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    root = tmp_path / "machine"

    def make(cuda=None, smi=None, status=0, files=()):
        script = {"bin/nvidia-smi": f"#!/bin/sh\necho '{smi}'\nexit {status}"} if smi else {}
        for name, text in (dict(files) | script).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
            (root / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(root / "bin"))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(devices, "gpu_fault", partial(gpu_fault, root))
        return root

    return make


@pytest.mark.parametrize(
    ("setup", "cause", "cure"),
    [
        ({"smi": "RTX 4090, 580.1"}, "the RTX 4090, and torch", "install a CUDA build"),
        ({"files": {"dev/nvidia0": ""}}, "without CUDA", "install a CUDA build"),
        ({"cuda": "13.0", "smi": "A10, 535.104.05"}, "driver 580 or later", "update the driver"),
        ({"cuda": "13.0", "files": PCI | DRIVER}, "no /dev/nvidia0", "--gpus all"),
        ({"cuda": "13.0", "files": PCI}, "no driver", "install NVIDIA's driver"),
        ({"cuda": "12.8", "smi": "A10, 535.104.05"}, "CUDA does not start", "launch.devices"),
        (
            {"cuda": "13.0", "smi": "NVML: mismatch", "status": 18, "files": {"dev/nvidia0": ""}},
            "NVML: mismatch",
            "reboot",
        ),
    ],
)
def test_each_fault_has_its_cause_and_cure(machine, setup, cause, cure):
    fault = gpu_fault(machine(**setup))
    assert cause in fault.cause
    assert cure in fault.cure


def test_no_card_and_a_hidden_card_are_no_fault(machine, monkeypatch):
    assert gpu_fault(machine(cuda="13.0", smi="No devices were found", status=6)) is None
    root = machine(smi="A10, 580.1")
    for hidden in ("", "-1"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hidden)
        assert gpu_fault(root) is None


@pytest.mark.parametrize(
    ("card", "built", "device"),
    [
        ((7, 0), "sm_75 sm_80 compute_120", "cpu"),
        ((12, 0), "sm_80 sm_90", "cpu"),
        ((8, 9), "sm_80 sm_90", "cuda"),
        ((12, 0), "sm_80 compute_90", "cuda"),
        ((9, 4), "gfx942", "cuda"),
    ],
)
def test_a_card_that_the_build_lacks_is_not_used(machine, monkeypatch, card, built, device):
    root = machine(cuda="13.0")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: card)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "card")
    assert choose_device("fp32").type == device
    if device == "cpu":
        assert f"no kernels for the card (sm_{card[0]}{card[1]})" in gpu_fault(root).cause


@pytest.mark.slow
def test_training_resuming_and_asking_all_warn(machine, prepared, trained, sample_server, caplog):
    machine(smi="A10, 580.1")
    folder = prepared()
    sft.build_trainer(folder)
    ask(str(trained[0].path), "How many orders?", server=sample_server)
    warnings = [one for one in caplog.records if "GPU IS NOT USED" in one.getMessage()]
    assert [one.levelname for one in warnings] == ["WARNING"] * 3
    assert "Cure: uninstall torch" in warnings[0].getMessage()


@pytest.mark.parametrize("name", ["spider", "gsm8k"])
def test_the_gpu_recipes_insist_for_their_own_models(machine, name):
    machine(smi="A10, 580.1")
    with pytest.raises(InputError, match=r"without CUDA.*resources\.require_gpu=false"):
        check_gpu(load_recipe(name))
    check_gpu(load_recipe(name, ["resources.require_gpu=false"]))
    check_gpu(load_recipe(name, ["model.name=owner/small"]))
    with pytest.raises(InputError, match="needs a GPU for owner/small"):
        check_gpu(load_recipe(name, ["model.name=owner/small", "resources.require_gpu=true"]))


def test_the_first_stage_insists_before_it_asks_the_hub(prepared):
    with pytest.raises(InputError, match="needs a GPU"):
        prepared("resources.require_gpu=true", "model.name=/absent")


def test_a_missing_compiler_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(gpu_faults, "find_spec", lambda name: True)
    monkeypatch.setattr(gpu_faults.sysconfig, "get_path", lambda name: tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    assert "no gcc or clang" in compiler_fault().cause
    monkeypatch.setenv("CC", sys.executable)
    assert "Python.h" in compiler_fault().cause
    (tmp_path / "Python.h").touch()
    assert compiler_fault() is None
