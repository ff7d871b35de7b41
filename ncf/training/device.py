"""Set and restore torch's process-wide state: threads, generators, device and determinism."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock, local

import torch
import torch.utils.deterministic

from ncf.core.errors import MemoryInUseError, UserError


@contextmanager
def use_device(device: str) -> Iterator[None]:
    """Compute deterministically on `device`, and then restore the caller's torch settings."""
    if device == "cpu":
        with use_one_thread():
            yield
        return
    previous_index = _select_gpu(device)
    try:
        with _use_deterministic_kernels():
            yield
    except torch.OutOfMemoryError:
        raise MemoryInUseError(
            f"{device} ran out of memory. Lower the model's batch_size or factors, stop other "
            "processes on that GPU, or set device to cpu."
        ) from None
    finally:
        torch.cuda.set_device(previous_index)


def move_module(module: torch.nn.Module, device: str) -> None:
    """Move `module` to `device`, unless it is already there.

    Even then, `to` would give a cuDNN layer's weights new memory, which a CUDA graph does not see.
    """
    with use_device(device):
        target = torch.empty(0, device=device).device  # with the GPU's index
        if any(tensor.device != target for tensor in (*module.parameters(), *module.buffers())):
            module.to(target)


def _select_gpu(device: str) -> int:
    """Make `device` current, and return the index of the previous GPU."""
    index = torch.device(device).index or 0
    if index >= torch.cuda.device_count():
        raise UserError(
            f"device is {device}, but torch finds {torch.cuda.device_count()} GPU(s). "
            "Set device to cpu, or install a CUDA build of torch."
        )
    try:
        previous_index = torch.cuda.current_device()
        torch.cuda.set_device(index)
    except RuntimeError as error:
        raise UserError(
            f"torch cannot initialize {device}: {str(error).splitlines()[0]} Update the NVIDIA "
            "driver, install a build of torch that matches it, or set device to cpu."
        ) from None
    return previous_index


class _CallerSettings:
    """The values to restore when the last of several concurrent contexts exits."""

    lock = Lock()
    this_thread = local()
    thread_context_count = 0
    thread_count = 1
    deterministic_context_count = 0
    deterministic_mode = 0
    fills_memory = True


@contextmanager
def _use_deterministic_kernels() -> Iterator[None]:
    saved = _CallerSettings
    with saved.lock:
        if not saved.deterministic_context_count:
            saved.deterministic_mode = torch.get_deterministic_debug_mode()
            saved.fills_memory = _swap_memory_filling(False)
            torch.set_deterministic_debug_mode("error")
        saved.deterministic_context_count += 1
    try:
        yield
    finally:
        with saved.lock:
            saved.deterministic_context_count -= 1
            if not saved.deterministic_context_count:
                torch.set_deterministic_debug_mode(saved.deterministic_mode)
                _swap_memory_filling(saved.fills_memory)


def _swap_memory_filling(is_enabled: bool) -> bool:
    """Set whether deterministic mode fills new tensors, and return the previous setting.

    Filling is the default, and adds a pass over memory to every operation.
    """
    config = torch.utils.deterministic
    was_enabled: bool = config.fill_uninitialized_memory  # type: ignore[attr-defined]
    config.fill_uninitialized_memory = is_enabled  # type: ignore[attr-defined]
    return was_enabled


@contextmanager
def use_one_thread() -> Iterator[None]:
    """Use one intra-op thread. More would change the order of sums, and stall on a busy machine."""
    saved = _CallerSettings
    if getattr(saved.this_thread, "is_limited", False):  # only the outermost context restores
        yield
        return
    with saved.lock:
        # This call also initializes a new thread, which inherits the latest setting. So only the
        # first context sees the caller's thread count.
        current_count = torch.get_num_threads()
        if not saved.thread_context_count:
            saved.thread_count = current_count
        saved.thread_context_count += 1
        torch.set_num_threads(1)
    saved.this_thread.is_limited = True
    try:
        yield
    finally:
        saved.this_thread.is_limited = False
        with saved.lock:
            saved.thread_context_count -= 1
            torch.set_num_threads(saved.thread_count)


@contextmanager
def use_seed(seed: int, device: str = "cpu") -> Iterator[None]:
    """Use `device` with seeded generators, and then restore the caller's generator states."""
    with use_device(device), torch.random.fork_rng([] if device == "cpu" else [device]):
        seed_generators(seed, device)
        yield


def seed_generators(seed: int, device: str) -> None:
    """Seed the CPU's and the current GPU's generators. `torch.manual_seed` would seed every GPU."""
    torch.default_generator.manual_seed(seed)
    if device.startswith("cuda"):
        torch.cuda.manual_seed(seed)


def list_visible_gpus() -> list[str]:
    """Return each GPU as a value of CUDA_VISIBLE_DEVICES."""
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]
