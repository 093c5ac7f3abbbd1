"""What the generator works with: operations, kernels, their rules, and instances."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from codegen.arguments import Signature
from codegen.dtypes import DType, macro, required_flags
from codegen.matrix import Product, find_combination
from codegen.targets import Family, Target


@dataclass(frozen=True)
class Rule:
    requirement: str
    """Completes "breaks the rule that ..."."""
    holds: Callable[["Instance"], bool]


@dataclass(frozen=True)
class Kernel:
    """A C++ class template that takes one config struct."""

    name: str
    header: str
    cpp: str
    """Its name in the namespace of the header's folder."""
    families: tuple[Family, ...]
    tile_fields: tuple[str, ...]
    """The positive integers that a row gives. Each becomes a constant in the config struct."""
    tile_name: str
    """The tile's part of an instance's name, as a format string over `tile_fields`."""
    rules: tuple[Rule, ...] = ()
    is_dl: bool = False
    is_groupwise: bool = False
    """Whether it takes library/problem/groupwise.hpp's problems, and so has their key."""
    matrix_products: Callable[["Instance"], Iterable[Product]] | None = None
    """The matrix instructions that an instance issues, asked once `rules` hold. The instance is
    legal only if its target has them all, and the capability query reports them as used."""
    products_by_pass: Callable[["Instance"], Iterable[Iterable[Product]]] | None = None
    """How those are divided, where an instance launches several kernels that issue some."""
    derived: Callable[["Instance"], Mapping[str, object]] = lambda _: {}
    """What the generator decides for the kernel. In the config struct, an integer becomes a
    constant, and anything else a type alias."""

    @property
    def qualified_name(self) -> str:
        return "::".join([*self.header.split("/")[:-1], self.cpp])


@dataclass(frozen=True)
class Scales:
    """library/formats/operand_format.hpp's ScaleFormat."""

    rows: int = 0
    columns: int = 0
    dtype: str = "fp32"


@dataclass(frozen=True)
class ScaleMode:
    key: str
    """As a table row spells it."""
    cpp: str
    operands: tuple[Scales, ...] = ()
    """The finest scales that its instances read, by role."""

    @property
    def name(self) -> str:
        """As an instance's name spells it."""
        return self.key if self.operands else ""


@dataclass(frozen=True)
class Pairs:
    """The types of an operation's two roles that go together."""

    requirement: str
    names: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Operation:
    name: str
    roles: tuple[str, ...]
    """What a row lists types for. Each becomes a type alias in the config struct."""
    kernels: tuple[Kernel, ...]
    signature: Signature
    accepts: Mapping[str, tuple[str, ...]]
    """The types of each role, and of what is chosen at run time, for validation and qk-profile."""
    pairs: Pairs | None = None
    scale_modes: tuple[ScaleMode, ...] = ()
    """Coarsest first."""
    optional_roles: tuple[str, ...] = ()
    """Roles that have the first one's type unless a row gives another. Only then are they among an
    instance's types, and in its name."""

    @property
    def cpp(self) -> str:
        return self.name.title().replace("_", "")

    @property
    def header(self) -> str:
        return self.signature.header or self.name

    def broken_type_rule(self, instance: "Instance") -> str | None:
        for role, dtype in instance.types.items():
            if dtype.name not in self.accepts[role]:
                return f"types.{role} is one of {', '.join(self.accepts[role])}"
        names = tuple(instance.type_of(role).name for role in self.roles + self.optional_roles)
        if self.pairs and names not in self.pairs.names:
            return self.pairs.requirement
        is_scaled = instance.scale_mode and instance.scale_mode.operands
        if is_scaled and not any(dtype.is_quantized for dtype in instance.types.values()):
            return "only 8-bit and 4-bit types take scales"
        is_four_bit = any(dtype.bits == 4 for dtype in instance.types.values())
        if is_four_bit and self.scale_modes and instance.scale_mode != self.scale_modes[-1]:
            return f"4-bit types take the scale mode {self.scale_modes[-1].key} alone"
        return None


@dataclass(frozen=True)
class Instance:
    operation: Operation = field(repr=False)
    kernel: Kernel = field(repr=False)
    types: Mapping[str, DType]
    scale_mode: ScaleMode | None
    tile: Mapping[str, int]
    target: Target
    source: str
    """The generated file that holds it, without the extension: one per row and target."""

    @property
    def name(self) -> str:
        """<operation>_<types>[_<scale mode>]_<tile>_<target>"""
        fields = (
            self.operation.name,
            *(dtype.name for dtype in self.types.values()),
            self.scale_mode.name if self.scale_mode else "",
            self.kernel.tile_name.format_map(self.tile),
            self.target.suffix,
        )
        return "_".join(filter(None, fields))

    def type_of(self, role: str) -> DType:
        return self.types.get(role, self.types[self.operation.roles[0]])

    def is_named(self, glob: str) -> bool:
        return fnmatchcase(self.name, glob)

    @property
    def flags(self) -> tuple[str, ...]:
        return required_flags(self.types.values())

    @property
    def macros(self) -> tuple[str, ...]:
        return tuple(macro(flag) for flag in (*self.flags, *["dl_kernels"] * self.kernel.is_dl))

    @property
    def matrix_products(self) -> tuple[Product, ...]:
        declare = self.kernel.matrix_products
        return tuple(declare(self)) if declare else ()

    @property
    def products_by_pass(self) -> list[set[Product]]:
        declare = self.kernel.products_by_pass
        return [
            set(each) for each in (declare(self) if declare else [self.matrix_products]) if each
        ]

    @property
    def broken_rule(self) -> str | None:
        if self.target.family not in self.kernel.families:
            families = " and ".join(self.kernel.families)
            return f"the {self.kernel.name} kernel is for {families} targets"
        if requirement := self.operation.broken_type_rule(self):
            return requirement
        for rule in self.kernel.rules:
            if not rule.holds(self):
                return rule.requirement
        for wanted in self.matrix_products:
            if not find_combination(self.target.name, wanted):
                return f"the target has a matrix instruction for {wanted}"
        return None
