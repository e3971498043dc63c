"""The machine that a program is compiled for."""

import contextlib
import os
from pathlib import Path
from typing import Any

import jax

_ON_WINDOWS = 2**34  # Assumed.
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def platform() -> str:
    """Such as "cpu" or "gpu". It follows `jax.default_device`."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.default_backend() if device is None else getattr(device, "platform", device)


def memory_of(device: Any = None) -> int:
    """The bytes that a device has or, for a CPU, that this process may use."""
    if device is not None and (limit := (device.memory_stats() or {}).get("bytes_limit")):
        return limit
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else _ON_WINDOWS
    with contextlib.suppress(OSError, ValueError):
        return min(int(_CONTAINER_LIMIT.read_text()), total)
    return total


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
