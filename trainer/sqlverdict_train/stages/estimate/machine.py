"""What there is to run in: as `[resources]` states it, or else as measured."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import psutil
from huggingface_hub import constants, try_to_load_from_cache

from sqlverdict_train.modeling.devices import Device, choose_device, device_memory
from sqlverdict_train.run_folder.claim import results
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.saved_models import base_model, locate_model

GIB = 1 << 30
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


class Room(NamedTuple):
    """Bytes. A run is refused by `total`, since what others hold now they may give back."""

    free: float
    total: float


@dataclass(frozen=True)
class Machine:
    #: For a card that is only stated, the one that it would be.
    device: Device
    is_planned: bool
    gpu: Room | None
    memory: Room
    disk: Room | None
    must_download: bool
    #: The disk of the hub's cache, if it is another than the run's.
    cache_disk: Room | None

    @classmethod
    def of(cls, folder: RunFolder, *, adds_to_run: bool = False) -> Self:
        recipe, stated = folder.recipe, folder.recipe.resources
        device, gpu = choose_device(recipe.model.precision), _stated(stated.gpu_memory_gib)
        if is_planned := bool(device.is_cpu and gpu):
            precision = recipe.model.precision
            device = Device("cuda", "bf16" if precision == "auto" else precision)
        elif not gpu and not device.is_cpu and (measured := device_memory(device)):
            gpu = Room(*measured)
        # A trial is prepared in a scratch folder, which may lie on another disk than the run.
        run = Path(os.environ.get("SQLVERDICT_RUN_FOLDER") or folder.path)
        place, cache = _existing(run), _existing(Path(constants.HF_HUB_CACHE))
        apart = not stated.disk_gib and place.stat().st_dev != cache.stat().st_dev
        earlier = RunFolder(run)  # --fresh removes it before the new run writes.
        freed = (
            sum(one.stat().st_size for one in results(earlier))
            if earlier.marker.exists() and not adds_to_run
            else 0
        )
        return cls(
            device,
            is_planned,
            gpu,
            _stated(stated.memory_gib) or _memory(),
            _stated(stated.disk_gib) or _disk(place, freed),
            _must_download(base_model(locate_model(recipe.model.name))),
            _disk(cache, 0) if apart else None,
        )


def _stated(gib: float) -> Room | None:
    return Room(gib * GIB, gib * GIB) if gib else None


def _existing(path: Path) -> Path:
    path = path.absolute()
    return next(place for place in (path, *path.parents) if os.access(place, os.F_OK))


def _disk(place: Path, freed: int) -> Room | None:
    usage = shutil.disk_usage(place)
    # Some network file systems report zero for everything.
    return Room(usage.free + freed, usage.free + freed) if usage.total else None


def _memory() -> Room:
    memory = psutil.virtual_memory()
    total = min(memory.total + psutil.swap_memory().total, cgroup_limit())
    return Room(min(memory.available, total), total)


def cgroup_limit(root: Path = Path("/")) -> float:
    """The lowest limit on this process's group and those above it, in version 1 or 2."""
    limits = [float("inf")]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            top, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            # In a container, the top of the tree is its own group.
            for level in (own := Path(group.lstrip("/")), *own.parents):
                with suppress(OSError, ValueError):  # No such level, or "max".
                    limits.append(int((root / "sys/fs/cgroup" / top / level / name).read_text()))
    return min(limits)


def _must_download(name: str) -> bool:
    if Path(name).is_dir():
        return False
    files = (file + suffix for file in _WEIGHT_FILES for suffix in ("", ".index.json"))
    return not any(isinstance(try_to_load_from_cache(name, file), str) for file in files)
