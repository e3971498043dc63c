"""The machine that a program is compiled for."""

import contextlib
import functools
import os
from pathlib import Path
from typing import Any

import jax

# XLA stops at 256-bit vectors unless told otherwise. A CPU without wider ones ignores this.
COMPILER_OPTIONS: Any = {"xla_cpu_prefer_vector_width": 512}
_ON_WINDOWS = 2**34  # Assumed.


def platform() -> str:
    """Such as "cpu" or "gpu". It follows `jax.default_device`."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.default_backend() if device is None else getattr(device, "platform", device)


def memory_of(device: Any = None) -> int:
    """The bytes that a device has or, for a CPU, that this process may use."""
    if device is not None and (limit := (device.memory_stats() or {}).get("bytes_limit")):
        return limit
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else _ON_WINDOWS
    return min([total, *_group_limits()])


@functools.cache
def _group_limits() -> list[int]:
    """What a container or a cluster scheduler allows, at each level of this process's control group."""
    limits = []
    with contextlib.suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().rpartition(":/")[2].strip())
        files = (Path("/sys/fs/cgroup", level, "memory.max") for level in (group, *group.parents))
        limits = [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdigit()]
    return limits


def local_devices() -> list[Any]:
    """All of this host, or the one that `jax.default_device` names."""
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    return [default] if isinstance(default, jax.Device) else jax.local_devices(backend=platform())


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
