"""Where a network runs, and the fastest matrix product that is exact enough there. Imports torch."""

from __future__ import annotations

import functools
import logging
import os
import platform
from collections.abc import Callable, Iterator
from typing import Any

import torch

# oneDNN keeps a kernel for each shape that it has seen, up to 1024 of them: two gigabytes, in time.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")

ROTATION_SIZE = 64
WORKING_MEMORY = 1.2  # what a network needs on a GPU, as a multiple of its weights

logger = logging.getLogger("remand")


def _gpu_precision() -> torch.dtype:
    """Weights are kept in 16 bits, except on a GPU that can't compute in them."""
    old_gpu = torch.cuda.is_available() and not torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.float32 if old_gpu else torch.bfloat16


def gpu_for(network: Any) -> torch.device | None:
    """The GPU, if there is one with room for this network."""
    gpu = torch.accelerator.current_accelerator(check_available=True)
    if gpu is None or gpu.type != "cuda":  # Apple's shares the machine's memory
        return gpu
    needed = sum(map(torch.numel, network.parameters())) * _gpu_precision().itemsize * WORKING_MEMORY
    free, _ = torch.cuda.mem_get_info()
    if free >= needed:
        return gpu
    logger.warning(
        "The model needs %.1f GB and the GPU has %.1f free: using the CPU.", needed / 1e9, free / 1e9
    )
    return None


def place(network: Any, gpu: torch.device | None, *, pack: bool) -> Any:
    """The network on the GPU, or else with linear layers that suit this CPU."""
    network.eval().requires_grad_(False)
    if gpu:
        # Only weights change type: rotary frequencies in 16 bits put distant tokens at wrong angles.
        for tensor in network.to(gpu).parameters():
            tensor.data = tensor.data.to(_gpu_precision())
        return network
    if computes_in_bfloat16() and not pack:
        return network
    layer_type = _Packed if computes_in_bfloat16() else _Widened
    for path, layer in _linear_layers(network):
        network.set_submodule(path, layer_type(layer))
    if pack:
        for tensor in network.parameters():
            tensor.data = tensor.data.to(torch.bfloat16, copy=True)  # a copy lets go of the mapped file
    return network


def can_quantize() -> bool:
    """Whether oneDNN has fast 8-bit kernels for this CPU."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]


def quantize(network: Any, read_weight: Callable[[str], torch.Tensor]) -> Any:
    """The network with 8-bit linear layers, which halves its memory and nearly doubles its speed.

    `read_weight` reads one tensor from disk by name, so that the 16-bit weights are never all in memory.
    """
    network.eval().requires_grad_(False)
    for path, layer in _linear_layers(network):
        network.set_submodule(path, _Int8(functools.partial(read_weight, f"{path}.weight"), layer.bias))
    for tensor in network.parameters():
        tensor.data = tensor.data.to(_activation_type(), copy=True)
    return network


def computes_in_bfloat16() -> bool:
    return bool(torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported())  # type: ignore[no-untyped-call]


def has_vnni() -> bool:
    return bool(torch.cpu._is_vnni_supported())


def _activation_type() -> torch.dtype:
    return torch.bfloat16 if computes_in_bfloat16() else torch.float32


def _linear_layers(network: Any) -> Iterator[tuple[str, torch.nn.Linear]]:
    """All but the output layer, which may share its weights with the embeddings."""
    for path in [path for path, module in network.named_modules() if type(module) is torch.nn.Linear]:
        if not path.endswith("lm_head"):
            yield path, network.get_submodule(path)


class _Packed(torch.nn.Module):
    """oneDNN lays the weights out once here, where torch's own layer does it on every call."""

    weight = None

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.data.bfloat16(), 64)
        self.bias = layer.bias

    def forward(self, x: torch.Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(x.bfloat16(), self.packed, self.bias, "none", [], "")


class _Widened(torch.nn.Module):
    """For a CPU that only emulates bfloat16: weights stay small, and are widened a slice at a time."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.numel() == x.shape[-1]:  # one token: torch has a fast 16-bit kernel for every CPU
            return torch.nn.functional.linear(x, self.weight, self.bias)
        wide = x.float()
        y = torch.cat([wide @ rows.float().T for rows in torch.split(self.weight, 512)], dim=-1)
        return (y if self.bias is None else y + self.bias).to(x.dtype)


class _Int8(torch.nn.Module):
    """8-bit weights and inputs, with a scale for each output channel and for each token."""

    def __init__(self, read_weight: Callable[[], torch.Tensor], bias: torch.Tensor | None) -> None:
        super().__init__()
        self.read_weight = read_weight
        self.bias = bias

    @functools.cached_property
    def packed(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The weights, their scales and their zero points. Made on first use: the judge skips many layers."""
        weight = self.read_weight()
        # Without VNNI, products are added in pairs in 16 bits, which weights of a full 8 bits would overflow.
        levels = 127 if has_vnni() else 63
        slices = [_scaled(rows, levels) for rows in torch.split(weight, 128)]  # a slice fits the CPU's cache
        integers = torch.cat([values.round_().to(torch.int8) for values, _ in slices])
        scales = torch.cat([scales for _, scales in slices]).flatten()
        zero_points = torch.zeros(len(weight), dtype=torch.long)
        return torch.ops.onednn.qlinear_prepack(integers, None), scales, zero_points

    def forward(self, x: torch.Tensor) -> Any:
        values, token_scales = _scaled(x, 127)
        # The fast kernels take unsigned inputs, so zero is 128. The half makes the conversion round.
        unsigned = values.add_(128.5).to(torch.int16).to(torch.uint8)
        y = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, 128, *self.packed, None, 1.0, 0, x.dtype, "none", [], ""
        )
        y.mul_(token_scales.to(x.dtype))
        return y if self.bias is None else y.add_(self.bias)


def _scaled(rows: torch.Tensor, levels: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row rotated and scaled to lie within plus and minus `levels`, and the scale that undoes it.

    A few channels of a language model are far larger than the rest, and would leave those no precision.
    The rotation spreads them out. Weights and inputs get the same one, so their product stays the same.
    """
    dtype = _activation_type()
    rotated = (rows.to(dtype).reshape(-1, ROTATION_SIZE) @ _hadamard(dtype)).view(rows.shape).float()
    largest = torch.maximum(rotated.amax(-1, keepdim=True), -rotated.amin(-1, keepdim=True))  # abs would copy
    scales = largest.clamp_(min=1e-12) / levels
    return rotated.div_(scales), scales


@functools.cache
def _hadamard(dtype: torch.dtype) -> torch.Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < ROTATION_SIZE:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix.div_(ROTATION_SIZE**0.5).to(dtype)
