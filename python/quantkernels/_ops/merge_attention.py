"""Combining attention over separate sets of keys."""

from collections.abc import Sequence

import torch
from torch import Tensor

from quantkernels import _native
from quantkernels._core.arguments import DType, read_real_type
from quantkernels._core.call import Call
from quantkernels._core.operator import Launch, new_like, operator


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
    out, lse = _merge_attention(
        call, out_list, lse_list, read_real_type("merge_attention: out_dtype", out_dtype)
    )
    return call.result(out), call.result(lse)


def _parts(call: Call, name: str, parts: object) -> list[Tensor]:
    is_stacked = isinstance(parts, Tensor) and parts.dim() > 0
    listed = parts.unbind() if isinstance(parts, Tensor) and is_stacked else parts
    if not isinstance(listed, (list, tuple)) or not listed:
        raise ValueError(f"merge_attention: {name} holds no parts; give a list of tensors")
    return [call.tensor(f"{name}[{index}]", part) for index, part in enumerate(listed)]


@operator("merge_attention(Tensor[] outs, Tensor[] lses, ScalarType out_dtype) -> Tensor[]")
def _merge_attention(
    launch: Launch, outs: list[Tensor], lses: list[Tensor], out_dtype: torch.dtype
) -> list[Tensor]:
    out, lse = new_like(outs[0], out_dtype), new_like(lses[0], torch.float32)
    launch(_native.merge_attention, outs, lses, out, lse)
    return [out, lse]
