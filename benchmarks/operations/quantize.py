"""Quantisation of a bf16 matrix, to e4m3 unless a variant says otherwise."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import quantkernels as qk
import torch
from torch import Tensor
from torch.nn.functional import silu

from benchmarks.libraries import EAGER, OURS
from benchmarks.model import Case, Contender, Function, Measure, normal
from benchmarks.peers.compiled import pytorch_peer
from benchmarks.reference import quantize as define
from benchmarks.timing import Tensors

GPU_SHAPES = [(32768, 8192), (16384, 4096), (32768, 768), (128, 7168)]
CPU_SHAPES = [(4096, 4096), (128, 7168)]
GROUPS = (1, 128)
HEAD_SIZE = 128
# Not whole blocks of tokens, so that each sequence ends in a short one.
SEQUENCE_LENGTH = 2000
# An activation is computed in fp32, so a code may fall on either side of a near tie.
ACTIVATION_SLACK = 1e-5
# So is a rotation. Relative to a block's amax:
ROTATION_SLACK = 2e-6


@dataclass(frozen=True)
class Variant:
    name: str
    bytes_per_element: float
    ours: Function | None
    # The same in PyTorch: the peer, and unless there is another, the exact reference.
    formula: Function
    inputs: Callable[[Tensor], Tensors] = lambda x: (x,)
    reference: Callable[..., Measure] | None = None
    has_peer: bool = True

    def exact_reference(self, *inputs: Tensor) -> Measure:
        return partial(define.share_that_differs, want=self.formula(*inputs))

    def contenders(self, device: torch.device) -> list[Contender]:
        if self.ours is None:
            return [Contender(EAGER, self.formula)]
        peers = [pytorch_peer(self.formula, device)] if self.has_peer else []
        return [Contender(OURS, self.ours), *peers]


def parts(*operands: qk.Quantized) -> Tensors:
    return tuple(part for operand in operands for part in (operand.values, operand.scales))


def with_multiplier(x: Tensor) -> Tensors:
    return x, torch.tensor([11.3], device=x.device)


def cast_and_amax(x: Tensor, multiplier: Tensor) -> Tensors:
    return define.to_e4m3(x.float() * multiplier), x.abs().amax().float()


def cast_amax_and_transpose(x: Tensor, multiplier: Tensor) -> Tensors:
    values, amax = cast_and_amax(x, multiplier)
    return values, values.T.contiguous(), amax


def hif8(name: str, rounding: str) -> Variant:
    def formula(x: Tensor, multiplier: Tensor) -> Tensors:
        return define.to_hif8(x.float() * multiplier, rounding == "hybrid"), x.abs().amax().float()

    ours = partial(qk.quant_max, dtype="hif8", rounding=rounding)
    return Variant(name, 3, ours, formula, with_multiplier, has_peer=False)


def in_blocks(name: str, block: tuple[int, ...]) -> Variant:
    return Variant(
        name,
        3,
        lambda x: parts(qk.quantize(x, "e4m3", block=block)),
        lambda x: define.quantize(x, block),
    )


def as_heads(x: Tensor) -> Tensor:
    return torch.unflatten(x, 1, (-1, HEAD_SIZE))


def packed(name: str, tokens: int) -> Variant:
    """Sequences of heads, with a scale for each head of so many tokens."""
    block = (tokens, 1, 0)

    def inputs(x: Tensor) -> Tensors:
        starts = [*range(0, len(x), SEQUENCE_LENGTH), len(x)]
        return as_heads(x), torch.tensor(starts, dtype=torch.int32, device=x.device)

    return Variant(
        name,
        3,
        lambda x, starts: parts(qk.quantize(x, "e4m3", block=block, cu_seqlens=starts)),
        lambda x, starts: define.quantize_packed(x, block, starts.tolist()),
        inputs,
        has_peer=False,
    )


def with_up(gate: Tensor) -> Tensors:
    return gate, normal(*gate.shape, device=gate.device, seed=1)


def with_transposed(x: Tensor) -> Tensors:
    return *define.quantize(x, GROUPS), *define.quantize(x.T.contiguous(), GROUPS)


def with_column_major_scales(x: Tensor) -> Tensors:
    rows, width = x.shape
    return parts(
        *qk.quantize_with_transpose(
            x, "e4m3", block=GROUPS, scale_strides=(1, rows), transposed_scale_strides=(1, width)
        )
    )


def gated_reference(gate: Tensor, up: Tensor) -> Measure:
    x = silu(gate.double()) * up

    def measure(got: Tensors) -> float:
        """Of the operand, and of its transposed copy if there is one."""
        return max(
            define.share_out_of_reach(got[i : i + 2], x.T if i else x, GROUPS, ACTIVATION_SLACK)
            for i in range(0, len(got), 2)
        )

    return measure


def with_rotation(name: str, block: tuple[int, ...], order: int, is_gated: bool = False) -> Variant:
    def ours(x: Tensor, up: Tensor | None = None) -> Tensors:
        activation = "silu" if is_gated else None
        return parts(
            qk.quantize(x, "e4m3", block=block, activation=activation, up=up, hadamard=order)
        )

    def real(x: Tensor, up: Tensor | None = None) -> Tensor:
        return define.rotated(x.double() if up is None else silu(x.double()) * up, order)

    def reference(*inputs: Tensor) -> Measure:
        return partial(define.share_off_nearest, x=real(*inputs), block=block, slack=ROTATION_SLACK)

    return Variant(
        f"{name}, Hadamard {order}",
        5 if is_gated else 3,
        ours,
        lambda *inputs: define.quantize(real(*inputs).float(), block),
        with_up if is_gated else lambda x: (x,),
        reference,
        has_peer=False,
    )


VARIANTS = [
    Variant("Copy", 4, None, lambda x: (x.clone(),)),
    Variant("quant_max", 3, partial(qk.quant_max, dtype="e4m3"), cast_and_amax, with_multiplier),
    Variant(
        "quant_max + transposed",
        4,
        partial(qk.quant_max_with_transpose, dtype="e4m3"),
        cast_amax_and_transpose,
        with_multiplier,
    ),
    hif8("quant_max to hif8", "nearest_away"),
    hif8("quant_max to hif8, hybrid", "hybrid"),
    in_blocks("Per row", (1, 0)),
    with_rotation("Per row", (1, 0), 64),
    in_blocks("1x128", GROUPS),
    with_rotation("1x128", GROUPS, 32),
    with_rotation("1x128", GROUPS, 128),
    packed("1x128, packed", 1),
    in_blocks("128x128", (128, 128)),
    with_rotation("128x128", (128, 128), 128),
    replace(in_blocks("Token blocks", (1, 128, 1, 0)), inputs=lambda x: (as_heads(x)[None],)),
    packed("Token blocks, packed", 128),
    Variant(
        "1x128 + transposed",
        4,
        lambda x: parts(*qk.quantize_with_transpose(x, "e4m3", block=GROUPS)),
        with_transposed,
    ),
    Variant(
        "1x128 + transposed, column-major scales",
        4,
        with_column_major_scales,
        with_transposed,
        has_peer=False,
    ),
    Variant(
        "SiLU(gate) x up, 1x128",
        5,
        lambda gate, up: parts(qk.quantize(gate, "e4m3", block=GROUPS, activation="silu", up=up)),
        lambda gate, up: define.quantize(silu(gate.float()) * up, GROUPS),
        with_up,
        gated_reference,
    ),
    with_rotation("SiLU(gate) x up, 1x128", GROUPS, 128, is_gated=True),
    Variant(
        "SiLU(gate) x up, 1x128 + transposed",
        6,
        lambda gate, up: parts(
            *qk.quantize_with_transpose(gate, "e4m3", block=GROUPS, activation="silu", up=up)
        ),
        lambda gate, up: with_transposed(silu(gate.float()) * up),
        with_up,
        gated_reference,
    ),
    in_blocks("Per tensor", (0, 0)),
    in_blocks("Per column", (0, 1)),
    Variant(
        "Dequantise 1x128",
        3,
        lambda codes, scales: (qk.dequantize(qk.Quantized(codes, scales, GROUPS), torch.bfloat16),),
        lambda codes, scales: (define.dequantize(codes, scales, GROUPS).bfloat16(),),
        lambda x: define.quantize(x, GROUPS),
    ),
]


def inputs_of(variant: Variant, rows: int, width: int, device: torch.device) -> Tensors:
    return variant.inputs(normal(rows, width, device=device))


def cases(device: torch.device) -> Iterator[Case]:
    for variant in VARIANTS:
        for rows, width in CPU_SHAPES if device.type == "cpu" else GPU_SHAPES:
            yield Case(
                figure="Quantisation",
                variant=variant.name,
                shape=f"{rows}x{width}",
                inputs=partial(inputs_of, variant, rows, width, device),
                reference=variant.reference or variant.exact_reference,
                bound=0,
                contenders=variant.contenders(device),
                work=variant.bytes_per_element * rows * width,
                unit="TB/s",
            )
