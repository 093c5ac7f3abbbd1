"""Plants faults in a copy of the kernels' source, which the conformance tests must then catch."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

LIBRARY = Path(__file__).parents[2] / "library"
# Each fault is behind a run-time switch, so that one compilation serves them all.
SWITCH = """
#include <cstdio>
#include <cstdlib>
#include <cstring>
inline bool is_planted(const char* fault) {
  static const char* const chosen = std::getenv("FAULT");
  return std::strcmp(fault, chosen) == 0;
}
inline bool is_removed(const char* barrier, bool& is_reported) {
  if (!is_reported) std::printf("reached %s\\n", barrier);
  is_reported = true;
  return is_planted(barrier);
}
"""
BARRIER = re.compile(r"(?<!\w)(?<!void )(?!__builtin)\w+_barrier\(\);")


def switch_barriers(path):
    def switched(call):
        place = f"{path.name}:{call.string.count(chr(10), 0, call.start()) + 1}"
        is_removed = f'[] {{ static bool seen; return is_removed("{place}", seen); }}()'
        return f"{is_removed} ? void() : {call[0]}"

    path.write_text(BARRIER.sub(switched, path.read_text()))


def switch_layout(path):
    """In the lane layouts, lanes 2 and 3 have each other's row."""
    is_planted = '!__builtin_is_constant_evaluated() && is_planted("layout")'
    text, count = re.subn(
        r"(constexpr int row\(int lane,[^)]*\) \{)",
        rf"\1 if ({is_planted} && lane / 2 == 1) lane ^= 1;",
        path.read_text(),
    )
    assert count, f"{path.name} has changed; plant the fault in its new form"
    path.write_text(text)


class Mutant:
    """The library with one instance's file compiled again, from the changed source."""

    def __init__(self, build, instance, folder):
        self.build, self.instance, self.folder = build, instance, folder
        shutil.copytree(LIBRARY / "gpu", folder / "gpu")
        for path in folder.glob("gpu/**/*.hpp"):
            switch_barriers(path)
        switch_layout(folder / "gpu/arch/matrix_layouts.hpp")
        (folder / "switch.hpp").write_text(SWITCH)

        commands = json.loads((build.folder / "compile_commands.json").read_text())
        source = f"/{instance['unit']}.cpp"
        entry = next(entry for entry in commands if entry["file"].endswith(source))
        host_compiler, *flags = shlex.split(entry["command"])
        cache = (build.folder / "CMakeCache.txt").read_text()
        clang = re.search(r"^QK_SIMULATOR_COMPILER:\w+=(.*)", cache, re.M)[1]
        changes = ["-I", folder, "-include", folder / "switch.hpp"]
        flags[flags.index("-o") + 1] = folder / "mutant.o"
        subprocess.run([clang, *changes, *flags], cwd=entry["directory"], check=True)

        objects = (build.folder / "tests/simulator/library_objects.txt").read_text().splitlines()
        objects = [folder / "mutant.o" if source in name else name for name in objects]
        simulator = build.folder / "lib/libqk_simulator.so"
        library = folder / "libquantkernels.so.0"
        link = ["-shared", "-fopenmp", f"-Wl,-rpath,{simulator.parent}", "-o", library]
        subprocess.run([host_compiler, *objects, simulator, *link], check=True)

    def test(self, fault):
        """Runs the instance's conformance tests, up to the first that fails."""
        return self.build.run(
            "qk-tests",
            f"--gtest_filter=*/{self.instance['name']}-AttentionFeature.*",
            "--gtest_fail_fast",
            FAULT=fault,
            LD_LIBRARY_PATH=str(self.folder),
            OMP_NUM_THREADS="1",
        )

    def catches(self, fault):
        return "[  FAILED  ]" in self.test(fault).stdout


@pytest.fixture(scope="module", params=[("gemm", "gfx942"), ("attention", "gfx1100")], ids="_".join)
def mutant(request, build, tmp_path_factory):
    instance = build.instance(*request.param, kernel="portable")
    return Mutant(build, instance, tmp_path_factory.mktemp("mutant"))


@pytest.fixture(scope="module")
def barriers(mutant):
    """Those that the instance reaches. Without a fault, the copy must pass."""
    result = mutant.test("none")
    assert result.returncode == 0, result.stdout
    return sorted(set(re.findall(r"reached (\S+)", result.stdout)))


def test_a_layout_error_is_caught(mutant, barriers):
    assert mutant.catches("layout")


def test_the_removal_of_any_one_barrier_is_caught(mutant, barriers):
    assert barriers
    missed = [barrier for barrier in barriers if not mutant.catches(barrier)]
    assert not missed, "the tests miss a race, or the kernel does not need these barriers"
