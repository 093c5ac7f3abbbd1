# What the scripts share. Sourcing it changes to the repository's root.
# shellcheck shell=bash

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

build_dir=$(realpath -m "${BUILD_DIR:-build}")
# shellcheck disable=SC2034 # The scripts use it.
mapfile -t target_variables <cmake/target-variables.txt

# Installs those of the given Debian packages that are missing.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This system has no apt-get, so nothing is installed. If a later step fails, install" \
      "your system's equivalents of these Debian packages: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing, and so is sudo. As root, run: apt-get install ${missing[*]}" >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}"
  # One unreachable source fails the update, though the packages may come from another.
  "${as_root[@]}" apt-get update -qq || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

install_build_packages() {
  install_packages g++ cmake ninja-build pkgconf python3-jinja2 python3-pytest \
    libhwy-dev libfmt-dev nlohmann-json3-dev libcli11-dev libgtest-dev libgmock-dev
}

# Installs a requirements file into .venv.
install_in_venv() {
  install_packages python3-venv
  [[ -x .venv/bin/pip ]] || /usr/bin/python3 -m venv .venv
  .venv/bin/pip install --quiet --disable-pip-version-check -r "$1"
}

# The python3 on the PATH may be one that cannot see the system's packages.
python_with_packages() {
  local python
  for python in /usr/bin/python3 python3; do
    if "$python" -c 'import jinja2, pytest, tomllib' 2>/dev/null; then
      command -v "$python"
      return
    fi
  done
  echo "The build needs Python 3.11 or later with Jinja2 and pytest: pip install jinja2 pytest" >&2
  return 1
}

# Usage: targets_of <vendor>
targets_of() {
  "$(python_with_packages)" -Bc \
    'import sys, codegen.targets as t; print(*(each.name for each in t.GROUPS[sys.argv[1]]))' "$1"
}

# A container presets lists of targets, but tests are for this machine's GPU.
ignore_preset_targets() {
  unset "${target_variables[@]}"
}

# Configures the build folder with these CMake options; those of earlier runs are forgotten. A GPU
# that was found without its compiler gives a build for the CPU, and CMake says so.
configure() {
  local python
  python=$(python_with_packages)
  PATH=$PATH:/usr/local/cuda/bin
  cmake -S . -B "$build_dir" -G Ninja -DPython3_EXECUTABLE="$python" \
    -U DTYPES -U DL_KERNELS -U INSTANCES_ONLY -U INSTANCE_FILTER -U GPU_SIMULATOR -U SANITIZER \
    -U RACECHECK "${target_variables[@]/#/-U}" -U 'QK_PRESET_*' \
    -DQK_GPU_COMPILER_OPTIONAL=ON "$@"
}

# One job a core: Ninja's default of two more gains nothing and costs memory.
build() {
  cmake --build "$@" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
}

# Runs a GoogleTest command in several processes, since each does most of its work on one core.
in_shards() {
  local count
  count=$(nproc)
  ((count <= 16)) || count=16 # Each takes some of the GPU's memory.
  seq 0 $((count - 1)) | xargs -P "$count" -I{} \
    env OMP_NUM_THREADS=1 GTEST_TOTAL_SHARDS="$count" GTEST_SHARD_INDEX={} "$@"
}

# Prints the script's opening comment when asked for help.
help_on_request() {
  if [[ ${1:-} == -h || ${1:-} == --help ]]; then
    sed -n '2,/^$/s/^# \?//p' "scripts/$(basename "$0")"
    exit
  fi
}
