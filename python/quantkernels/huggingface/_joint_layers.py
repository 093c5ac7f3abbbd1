"""Attention whose Q, K and V come from one GEMM, and MLPs whose gate and up do."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, ClassVar, Self

from torch import Tensor
from torch.nn import Module

from quantkernels._core.private import has_hooks
from quantkernels._core.quantized import Operand
from quantkernels.nn._gates import recognize_gate
from quantkernels.nn._joint import join, joint_product
from quantkernels.nn._linear import Linear, Projected
from quantkernels.nn._mixins import mixed


class Joint(Module):
    """Keeps the tensors of the layers in `joint_names` end to end, wherever they are moved."""

    joint_names: ClassVar[tuple[str, ...]]

    @classmethod
    def take_over(cls, module: Module) -> None:
        """The module keeps its state, its name and its place, and is still of its own class."""
        parents: tuple[type, type] = cls, type(module)
        module.__class__ = mixed(*parents, type(module).__name__)
        module.register_load_state_dict_post_hook(cls.join)
        cls.join(module)

    @classmethod
    def has_layers(cls, module: Module) -> bool:
        return all(type(getattr(module, name, None)) is Linear for name in cls.joint_names)

    def joint_layers(self) -> list[Any]:
        return [getattr(self, name) for name in self.joint_names]

    def joint_product(self, x: Operand, activation: str | None = None) -> Tensor | None:
        """Not in training, where reentrant checkpointing needs the same bits without gradients."""
        return None if self.training else joint_product(self.joint_layers(), x, activation)

    def join(self: Any, *_: object) -> None:
        join(self.joint_layers())

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self.join()
        return self

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self.join()


class JointAttention(Joint):
    """For attention that only takes its input's shape, and hands it to the three layers."""

    joint_names = "q_proj", "k_proj", "v_proj"

    def forward(self, hidden_states: Operand, *args: object, **kwargs: object) -> object:
        qkv = self.joint_product(hidden_states)
        if qkv is None:
            return super().forward(hidden_states, *args, **kwargs)
        layers = self.joint_layers()
        results = qkv.split_with_sizes([layer.out_features for layer in layers], -1)
        return super().forward(Projected(hidden_states.shape, layers, results), *args, **kwargs)


class JointMlp(Joint):
    """`down_proj(act_fn(gate_proj(x)) * up_proj(x))`, with the activation in a GEMM's epilogue."""

    joint_names = "gate_proj", "up_proj"
    act_fn: Module
    down_proj: Module
    # The `act_fn` that was recognised, and its name in `gemm`.
    gating: tuple[Module, str]

    def forward(self, *x: Operand, **by_name: Operand) -> object:
        (known, activation), act_fn, inner = self.gating, self.act_fn, None
        if len(x) == 1 and not by_name and act_fn is known and not has_hooks(act_fn):
            inner = self.joint_product(x[0], activation)
        return super().forward(*x, **by_name) if inner is None else self.down_proj(inner)

    @classmethod
    def take_over_if_plain(cls, mlp: Any) -> None:  # noqa: ANN401
        """Tries the class's `forward` on stand-ins. It fails if it needs more than these four."""
        forward, act_fn = type(mlp).forward, getattr(mlp, "act_fn", None)
        if not cls.has_layers(mlp) or len(inspect.signature(forward).parameters) != 2:
            return
        if not isinstance(act_fn, Module) or [*act_fn.parameters(), *act_fn.buffers()]:
            return
        parts = SimpleNamespace(
            gate_proj=lambda x: x[:, :8],
            up_proj=lambda x: x[:, 8:],
            act_fn=act_fn,
            down_proj=lambda inner: 2 * inner + 1,
        )
        try:
            gating = recognize_gate(lambda x: (forward(parts, x) - 1) / 2, 16)
        except (AttributeError, RuntimeError, TypeError, ValueError):
            return
        if gating is not None and gating[1] == "first":
            mlp.gating = act_fn, gating[0]
            cls.take_over(mlp)
