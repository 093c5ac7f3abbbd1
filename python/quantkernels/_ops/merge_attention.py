"""Merging attention's partial results by their LSE."""

from collections.abc import Sequence

import torch
from torch import Tensor

from quantkernels import _operators
from quantkernels._core.arguments import DType, read_real_type
from quantkernels._core.call import Call
from quantkernels._core.operator import new_like


def merge_attention(
    outs: Sequence[Tensor] | Tensor,
    lses: Sequence[Tensor] | Tensor,
    *,
    out_dtype: DType | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns the output and LSE of attention over all the keys, from those over disjoint parts.

    Only one of the parts may have had the sinks. It has no backward.

    Args:
        outs: 1 to 32 outputs of `attention`, of one shape and type, as a list or stacked.
        lses: Their LSEs.
        out_dtype: By default the parts' type.
    """
    call = Call("merge_attention")
    out_list, lse_list = _parts(call, "outs", outs), _parts(call, "lses", lses)
    if len(out_list) != len(lse_list):
        raise ValueError(
            f"merge_attention: there are {len(out_list)} outs, but {len(lse_list)} lses; "
            "give one of each per part"
        )
    if out_dtype is None:
        out_dtype = out_list[0].dtype
    out = new_like(out_list[0], read_real_type("merge_attention: out_dtype", out_dtype))
    lse = new_like(lse_list[0], torch.float32)
    _operators.merge_attention(call, (out_list, lse_list), out, lse)
    return call.result(out), call.result(lse)


def _parts(call: Call, name: str, parts: object) -> list[Tensor]:
    is_stacked = isinstance(parts, Tensor) and parts.dim() > 0
    listed = parts.unbind() if isinstance(parts, Tensor) and is_stacked else parts
    if not isinstance(listed, (list, tuple)) or not listed:
        raise ValueError(f"merge_attention: {name} holds no parts; give a list of tensors")
    return [call.tensor(f"{name}[{index}]", part) for index, part in enumerate(listed)]
