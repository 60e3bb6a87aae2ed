"""Why torch cannot use an NVIDIA card that this machine has, and what cures it."""

import os
import re
import shutil
import subprocess
import sysconfig
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch

_ROOT = Path("/")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
#: For each major version of CUDA, the first driver that runs it.
_LEAST_DRIVER = {11: 450, 12: 525, 13: 580}
_OTHER_BUILD = "with the command that pytorch.org/get-started gives"


class Fault(NamedTuple):
    cause: str
    cure: str


def is_hidden() -> bool:
    """Whether the user has asked for the CPU, in one of the usual ways."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")


def lacks_kernels() -> bool:
    """torch calls such a card available, and fails at its first kernel."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not built or not torch.cuda.is_available():
        return False
    card = torch.cuda.get_device_capability()
    # A binary runs on later cards of its own generation, and PTX on all later ones.
    return not any(
        (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0])
        for kind, major, minor in built
    )


def gpu_fault(root: Path = _ROOT) -> Fault | None:
    """For when torch offers only the CPU. None if there is no card, or it is hidden on purpose."""
    if is_hidden():
        return None
    build = f"torch {torch.__version__}"
    if lacks_kernels():
        major, minor = torch.cuda.get_device_capability()
        return Fault(
            f"{build} has no kernels for the {torch.cuda.get_device_name()} (sm_{major}{minor}), "
            f"only for {', '.join(torch.cuda.get_arch_list())}",
            f"install a build of torch for sm_{major}{minor}, {_OTHER_BUILD}; older cards need one "
            "for an older CUDA",
        )
    answered, said = _ask_nvidia_smi()
    has_device = any(root.glob("dev/nvidia[0-9]*"))
    has_driver = (root / "proc/driver/nvidia").exists() or "NVML" in said
    if not (answered or has_device or has_driver or _on_pci_bus(root)):
        return None
    card = f"the {said.partition(',')[0]}" if answered else "an NVIDIA card"
    if torch.version.cuda is None:
        return Fault(
            f"the machine has {card}, and {build} is a build without CUDA",
            f"uninstall torch and install a CUDA build, {_OTHER_BUILD}",
        )
    if not answered and not has_device:
        if has_driver:
            return Fault(
                "the machine has an NVIDIA driver, and this process has no /dev/nvidia0",
                "in a container, install the NVIDIA Container Toolkit and start it with --gpus all",
            )
        return Fault(
            "the machine has an NVIDIA card and no driver for it", "install NVIDIA's driver"
        )
    driver = re.search(r"\b(\d{3})\.\d+[.\d]*", said) if answered else None
    least = _LEAST_DRIVER.get(int(torch.version.cuda.partition(".")[0]), 0)
    if driver and int(driver[1]) < least:
        return Fault(
            f"{build} is built for CUDA {torch.version.cuda}, which needs driver {least} or later, "
            f"and {card} has driver {driver[0]}",
            f"update the driver, or install a build of torch for an older CUDA, {_OTHER_BUILD}",
        )
    return Fault(
        f"the machine has {card}, and CUDA does not start: {_cuda_error() if answered else said}",
        "check that nvidia-smi works here, and that launch.devices and CUDA_VISIBLE_DEVICES name a "
        "card that it lists; after a driver update, reboot",
    )


def _ask_nvidia_smi() -> tuple[bool, str]:
    """Whether it lists a card, and the first line that it prints."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        done = subprocess.run(query, capture_output=True, text=True, errors="replace", timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return False, "nvidia-smi is missing or does not answer"
    line = (done.stdout or done.stderr).strip().partition("\n")[0]
    return done.returncode == 0 and bool(line), line


def _on_pci_bus(root: Path) -> bool:
    for device in root.glob("sys/bus/pci/devices/*"):
        with suppress(OSError):
            vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
            if vendor.startswith(_NVIDIA) and kind.startswith(_DISPLAY_CLASS):
                return True
    return False


def _cuda_error() -> str:
    try:
        torch.cuda.init()  # type: ignore[no-untyped-call]
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0].rstrip(".")
    return "torch finds no device"


def compiler_fault() -> Fault | None:
    """On CUDA, TRL's output head uses Triton, which first compiles a Python extension."""
    if find_spec("triton") is None:
        return None
    compilers = [os.environ["CC"]] if os.environ.get("CC") else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return Fault(
            f"Triton needs a C compiler, and finds no {' or '.join(compilers)}",
            "install one (apt install gcc libc6-dev), or name it in CC",
        )
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return Fault("Triton needs Python.h", "install Python's headers (apt install python3-dev)")
    return None
