"""Replay a training step from a CUDA graph, which saves launching each of its kernels."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

MAX_CAPTURED_BATCH_SIZE = 1 << 16  # above this, kernel launches are a small fraction of a step
WARMUP_STEPS = 3


class StepRunner:
    """Runs a step eagerly, except on a GPU with inputs of the same shapes as in the first call.

    There, the step is captured after a few eager calls. The step is an argument of each call,
    because holding it would make a reference cycle with its trainer. The garbage collector could
    then free an earlier fit's graph during a capture, which breaks the capture.
    """

    def __init__(self, module: nn.Module, device: str, batch_size: int) -> None:
        self._module = module
        self._can_capture = device.startswith("cuda") and batch_size <= MAX_CAPTURED_BATCH_SIZE
        self._stream = torch.cuda.Stream() if self._can_capture else None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._static_inputs: list[Tensor] = []
        self._warmup_count = 0

    def run(self, step: Callable[..., None], *inputs: Tensor) -> None:
        if self._can_capture and not self._static_inputs:
            self._static_inputs = [torch.empty_like(tensor) for tensor in inputs]
        if not self._can_capture or inputs[0].shape != self._static_inputs[0].shape:
            step(*inputs)
            return
        for static_input, tensor in zip(self._static_inputs, inputs, strict=True):
            static_input.copy_(tensor)
        if self._warmup_count < WARMUP_STEPS:
            self._run_warmup_step(step)
            return
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=self._stream):
                step(*self._static_inputs)
        self._graph.replay()

    def _run_warmup_step(self, step: Callable[..., None]) -> None:
        """Run eagerly, and disable capture if a graph cannot replay the step.

        It cannot if the step synchronizes, as `unique` and `item` do, or if it gives a parameter
        or a buffer new memory, as `flatten_parameters` does.
        """
        assert self._stream
        self._warmup_count += 1
        state_before = self._list_state()  # keeps the old memory from being reused
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            caller_mode = torch.cuda.get_sync_debug_mode()
            torch.cuda.set_sync_debug_mode("warn")
            try:
                step(*self._static_inputs)
            finally:
                torch.cuda.set_sync_debug_mode(caller_mode)
        torch.cuda.current_stream().wait_stream(self._stream)
        messages = [str(warning.message) for warning in caught]
        has_synchronized = any("called a synchronizing" in message for message in messages)
        addresses_before = [tensor.data_ptr() for tensor in state_before]
        has_moved = addresses_before != [tensor.data_ptr() for tensor in self._list_state()]
        self._can_capture = not (has_synchronized or has_moved)

    def _list_state(self) -> list[Tensor]:
        return [tensor.detach() for tensor in (*self._module.parameters(), *self._module.buffers())]
