"""Which device gets which work, and in what shapes. Results depend on it only in their rounding."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax

from ..errors import InputError
from ..xla.settings import host, refuse_forked
from .workers import cores

# For fits of up to so many rows: how many a GPU advances together, and in what tiles. Each shape compiles.
_SHAPES = {768: (4096, 1 << 8), 1 << 13: (2048, 1 << 10), 1 << 17: (128, 1 << 14), math.inf: (8, 1 << 18)}
# On a GPU: up to 20 columns, once as sent and once transposed, and the same again for the work on them.
_BYTES_A_ROW = 640
# NVIDIA's and AMD's. TPUs and Apple's GPUs lack 64-bit floats, so their hosts do the work.
_WITH_DOUBLES = ("gpu", "cuda", "rocm")
# Fewer rows than these do not repay a GPU's fixed cost: in one step of a fit, and in a whole batch.
_LEAST_ROWS = {"step": 1 << 17, "batch": 1 << 21}


@dataclass(frozen=True)
class Plan:
    device: Any
    # Fits in one call of a compiled program, and values of one column in one chunk.
    slots: int
    rows: int
    threads: int
    # Fits that advance together. A CPU is fastest with one, which stays in cache and stops when done.
    width: int = 1
    # The rows of each that a GPU takes at a time, and 0 for a CPU.
    tile: int = 0
    # Devices that take the chunks for which the first is too busy.
    others: tuple[Any, ...] = ()
    # The CPU beside a GPU, for work that would not fill it.
    host: Plan | None = None

    def suited(self, rows: int, of: str = "step") -> Plan:
        return self.host if self.host and rows < _LEAST_ROWS[of] else self

    def with_threads(self, threads: int) -> Plan:
        return replace(self, threads=threads, host=self.host and self.host.with_threads(threads))

    def longest_beside(self, rows: int) -> float:
        """The most rows of a fit that shares a chunk with one of so many."""
        return min(most for most in _SHAPES if rows <= most)

    def shaped(self, longest: int) -> Plan:
        """With tiles for fits of this many rows."""
        if not self.tile:
            return self
        width, tile = _SHAPES[self.longest_beside(longest)]
        return replace(self, width=width, tile=tile, slots=min(self.slots, 4 * width))


def for_cpu(device: Any) -> Plan:
    threads = max(cores(), 2)
    # Larger chunks have less overhead, but each thread holds one.
    return Plan(device, slots=2048, rows=1 << (20 if threads <= 4 else 19 if threads <= 16 else 18), threads=threads)


def for_gpus(devices: list[Any], cpu: Any = None) -> Plan:
    """While one thread's chunk is on a device, the others send theirs or finalize their results. Over 6 only queue.

    Chunks of twice the fits gain about 15% on an H100, but double the host's memory.
    """
    each = max(2, min(6, cores() // len(devices)))
    memory = (devices[0].memory_stats() or {}).get("bytes_limit", 1 << 36)
    rows = min(1 << 23, 1 << (memory // (each * _BYTES_A_ROW)).bit_length() - 1)
    beside = None if cpu is None else for_cpu(cpu)
    return Plan(devices[0], 8192, rows, each * len(devices), *_SHAPES[768], tuple(devices[1:]), beside)


def one_at_a_time(plan: Plan) -> Plan:
    """For random and absorbed effects, whose steps the host takes, and for jaxopt, whose line search branches."""
    if plan.tile and host() is None:
        raise InputError("This model runs on the CPU, which JAX_PLATFORMS leaves out. Add it.")
    return for_cpu(host()) if plan.tile else plan


def default_plan() -> Plan:
    refuse_forked()
    chosen = jax.default_device.value
    if chosen is None:
        devices = jax.local_devices()
    else:
        # A program that chose a device gets that one only, however small the work.
        devices = jax.local_devices(backend=chosen)[:1] if isinstance(chosen, str) else [chosen]
    if devices[0].platform == "cpu":
        return for_cpu(devices[0])
    if devices[0].platform not in _WITH_DOUBLES:
        if host() is None:
            raise InputError(
                f"jaxcount needs 64-bit floats, which {devices[0].platform} lacks. Add cpu to JAX_PLATFORMS."
            )
        return for_cpu(host())
    return for_gpus(devices, host() if chosen is None else None)
