"""Renders a build's instances into C++, CMake and the manifest."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import jinja2

from codegen.dtypes import DTYPES, FORMATS
from codegen.matrix import COMBINATIONS, WARPGROUP, find_combination
from codegen.model import Instance
from codegen.operations import OPERATIONS
from codegen.options import Options
from codegen.render_matrix import by_scales, cpp_row, describe_shapes, describe_types, row_notes
from codegen.render_operations import by_header, c_values, schema, spell
from codegen.targets import TARGETS

TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def cpp_key(instance: Instance) -> str:
    """The instance's InstanceKey."""
    types = [f"DType::{dtype.name}" for dtype in instance.types.values()]
    if instance.kernel.is_groupwise:
        return f"InstanceKey({{{', '.join(types)}}}, ScaleFormats{{{{{{DType::none, 1, 1}}}}}})"
    scale_mode = f", {instance.scale_mode.cpp}" if instance.scale_mode else ""
    return f"InstanceKey({{{', '.join(types)}}}{scale_mode})"


def render(template: str, **values: object) -> str:
    return TEMPLATES.get_template(f"{template}.jinja").render(values, cpp_key=cpp_key)


def wgmma_widths(instances: Sequence[Instance]) -> list[int]:
    shapes = (product.shape for instance in instances for product in instance.matrix_products)
    return sorted({n for m, n, _ in shapes if m == 64})


@cache
def wgmma_headers() -> dict[str, str]:
    """The inline PTX of each width, for the types that the library has."""
    dtypes = DTYPES | {"sint8": DTYPES["int8"]}
    by_width = defaultdict(list)
    for row in WARPGROUP:
        if {row.a, row.b} <= dtypes.keys() and row.sums != "fp16":
            by_width[row.shape[1]].append((row.instruction, dtypes[row.a], dtypes[row.b]))

    def registers(first: int, end: int) -> str:
        return "{" + ", ".join(f"%{number}" for number in range(first, end)) + "}"

    headers = {
        f"wgmma/n{width}.hpp": render(
            "wgmma.hpp", width=width, instructions=rows, registers=registers
        )
        for width, rows in by_width.items()
    }
    includes = "".join(f'#include "generated/{path}"\n' for path in headers)
    return headers | {"wgmma/all.hpp": f"// Generated from codegen/matrix.py.\n{includes}"}


@cache
def table_files() -> dict[str, str]:
    """What the format table and the operations' tables give, in any build."""
    values = {"formats": FORMATS, "operations": OPERATIONS, "schema": schema, "spell": spell}
    paths = ["include/quantkernels/dtype_table.hpp", "accepted.hpp", "scale_modes.hpp", "flags.hpp"]
    paths += ["python/operations.cpp", "python/_operators.py", "python/_formats.py"]
    files = {path: render(Path(path).name, **values) for path in paths}
    for header, group in by_header(OPERATIONS).items():
        values |= {"header": header, "operations": group, "c_values": c_values}
        files[f"include/quantkernels/{header}.hpp"] = render("operation.hpp", **values)
    return files


def unit_of(instances: Sequence[Instance], options: Options) -> str:
    """The compiled file that holds a source. Rows share one where parsing the headers would take
    much of each one's time: everywhere but in whole rows of NVIDIA's matrix kernels."""
    first = instances[0]
    if first.target.family == "cpu":
        return f"all_{first.target.suffix}"
    if not any(map(options.matches_by_name, instances)):
        # Operations with matrix instructions stay apart, since those are checked by the file.
        group = "others" if first.kernel.matrix_products is None else first.operation.name
        return f"{group}_cover_{first.target.suffix}"
    if first.target.family == "amd" or first.kernel.matrix_products is None:
        return f"{first.operation.name}_all_{first.target.suffix}"
    return first.source


def manifest(built: Sequence[Instance], units: Mapping[str, str]) -> str:
    entries = [
        {
            "name": instance.name,
            "operation": instance.operation.name,
            "kernel": instance.kernel.name,
            "types": {role: dtype.name for role, dtype in instance.types.items()},
            "scale_mode": instance.scale_mode.key if instance.scale_mode else None,
            "tile": instance.tile,
            "target": instance.target.name,
            "instructions": [
                sorted(
                    row.instruction
                    for product in products
                    if (row := find_combination(instance.target.name, product))
                )
                for products in instance.products_by_pass
            ],
            "unit": units[instance.source],
        }
        for instance in built
    ]
    return json.dumps({"instances": entries}, indent=1) + "\n"


def omissions(legal: Sequence[Instance], options: Options) -> list[tuple[str, str, str, str]]:
    """What DL_KERNELS and INSTANCE_FILTER left out, so that a refusal can name the option."""
    return sorted(
        {
            (
                instance.operation.name,
                instance.target.name,
                cpp_key(instance),
                "dl_kernels" if options.matches(instance) else "instance_filter",
            )
            for instance in legal
            if instance.target in options.targets
            and set(instance.flags) <= set(options.dtypes)
            and options.why_left_out(instance)
        }
    )


def render_build(legal: Sequence[Instance], options: Options) -> dict[str, str]:
    """Each generated file's text by its relative path."""
    built = [instance for instance in legal if not options.why_left_out(instance)]
    # A source holds its row's disabled types too: the CK_ENABLE_* macros leave them out.
    sources: dict[str, list[Instance]] = {instance.source: [] for instance in built}
    for instance in legal:
        if instance.source in sources and options.matches(instance):
            sources[instance.source].append(instance)
    units = {source: unit_of(instances, options) for source, instances in sources.items()}
    files: dict[str, str] = {}
    units_by_target = defaultdict(list)
    for source, instances in sources.items():
        path = f"instances/{units[source]}.cpp"
        if path not in files:
            units_by_target[instances[0].target.name].append(units[source])
        files[path] = files.get(path, "") + render(
            "instances.cpp", instances=instances, wgmma_widths=wgmma_widths(instances)
        )

    if any(target.has_wgmma for target in options.targets):
        files |= wgmma_headers()
    return files | {
        "registry.cpp": render(
            "registry.cpp", sources=sources, omissions=omissions(legal, options)
        ),
        # Every target, so that builds for different GPUs share their CPU objects through ccache.
        "targets.hpp": render("targets.hpp", targets=TARGETS.values()),
        "matrix_table.hpp": render(
            "matrix_table.hpp",
            table=COMBINATIONS,
            cpp_row=cpp_row,
            by_scales=by_scales,
            describe_types=describe_types,
            describe_shapes=describe_shapes,
        ),
        **table_files(),
        "matrix_notes.hpp": render("matrix_notes.hpp", notes=row_notes(built)),
        "build.cmake": render("build.cmake", options=options, sources=units_by_target),
        "manifest.json": manifest(built, units),
    }


def write_changed(files: dict[str, str], folder: Path) -> None:
    """Leaves unchanged files alone, so that the build does not redo them."""
    for stale in folder.glob("instances/*.cpp"):
        if f"instances/{stale.name}" not in files:
            stale.unlink()
    for name, text in files.items():
        path = folder / name
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
