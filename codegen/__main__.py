"""Lists the instances that a set of configure options gives, or writes their sources."""

import argparse
import platform
import signal
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from codegen import cover
from codegen.dtypes import FLAGS
from codegen.errors import GeneratorError
from codegen.gpu_choice import Choice, Host, Variable, choose_gpus
from codegen.model import Instance
from codegen.operations import OPERATIONS
from codegen.options import Options, parse_dtypes, parse_filters, words
from codegen.render import render_build, write_changed
from codegen.tables import expand_tables
from codegen.targets import cpu_targets


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m codegen", description=__doc__)
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--list", action="store_true", help="print the instances' names")
    action.add_argument("--output", type=Path, help="write the sources into this folder")
    parser.add_argument("--why", action="store_true", help="also list what is left out, and why")
    parser.add_argument("--dtypes", default="", help="as DTYPES")
    parser.add_argument("--gpu-targets", default="", help="as GPU_TARGETS")
    parser.add_argument("--dl-kernels", action="store_true", help="as DL_KERNELS")
    parser.add_argument("--filter", default="", help="as INSTANCE_FILTER")
    parser.add_argument("--processor", default=platform.machine(), help="such as aarch64")
    parser.add_argument("--tables", type=Path, default=Path(__file__).parents[1] / "instances")
    found = parser.add_argument_group("what CMake finds, for an empty GPU_TARGETS")
    for option, meaning in ("--variable", "a CMake variable"), ("--preset", "the environment's"):
        found.add_argument(option, action="append", default=[], metavar="NAME=VALUE", help=meaning)
    found.add_argument("--gpu-compilers", default="nvidia,amd", help="whose are installed")
    found.add_argument("--gpu-compiler-optional", action="store_true", help="else use the CPU")
    found.add_argument("--cross-compiling", action="store_true", help="ignore this machine")
    return parser.parse_args(arguments)


def read_gpu_choice(arguments: argparse.Namespace) -> Choice:
    variables = [
        Variable(name, value, in_environment)
        for in_environment, settings in ((False, arguments.variable), (True, arguments.preset))
        for name, _, value in (setting.partition("=") for setting in settings)
    ]
    host = Host(
        words(arguments.gpu_compilers), arguments.cross_compiling, arguments.gpu_compiler_optional
    )
    return choose_gpus(arguments.gpu_targets, variables, host)


def read_options(arguments: argparse.Namespace) -> Options:
    dtypes = parse_dtypes(arguments.dtypes)
    gpus = read_gpu_choice(arguments)
    return Options(
        dtypes=dtypes or FLAGS,
        all_dtypes=not dtypes,
        cpu_targets=cpu_targets(arguments.processor),
        gpu_targets=gpus.targets,
        gpu_origin=gpus.origin,
        why_cpu_alone=gpus.why_none,
        dl_kernels=arguments.dl_kernels or gpus.needs_dl_kernels,
        filters=parse_filters(arguments.filter),
    )


def check_filters(legal: Sequence[Instance], options: Options) -> None:
    """A glob that fits no instance of any build is a typing mistake."""
    for glob in options.filters:
        if glob != cover.WORD and not any(instance.is_named(glob) for instance in legal):
            raise GeneratorError(
                f"INSTANCE_FILTER's glob {glob!r} matches no instance; a glob covers a whole "
                f"name, such as {legal[0].name}, and python3 -m codegen --list prints them"
            )


def print_list(instances: Sequence[Instance], options: Options, why: bool) -> None:
    for instance in instances:
        rule = instance.broken_rule
        reason = f"breaks the rule that {rule}" if rule else options.why_left_out(instance)
        if not reason:
            print(instance.name)
        elif why and instance.target in options.targets:
            print(f"{instance.name} is left out: {reason}")


def print_summary(legal: Sequence[Instance], options: Options) -> None:
    counts = Counter(
        (instance.operation.name, instance.target)
        for instance in legal
        if not options.why_left_out(instance)
    )
    for operation in OPERATIONS:
        per_target = {
            target.name: counts[operation.name, target]
            for target in options.targets
            if counts[operation.name, target] or not target.is_extension
        }
        details = ", ".join(f"{count} {name}" for name, count in per_target.items())
        print(f"{operation.name}: {sum(per_target.values())} instances ({details})")


def main(command_line: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(command_line)
    try:
        options = read_options(arguments)
        instances = expand_tables(OPERATIONS, arguments.tables)
        legal = [instance for instance in instances if not instance.broken_rule]
        check_filters(legal, options)
        options = options.with_cover_of(legal)
    except GeneratorError as error:
        print(error, file=sys.stderr)
        return 1
    if arguments.list:
        print_list(instances, options, arguments.why)
    else:
        write_changed(render_build(legal, options), arguments.output)
        print_summary(legal, options)
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # So that --list can be piped into head.
    sys.exit(main())
