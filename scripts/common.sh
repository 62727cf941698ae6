# shellcheck shell=bash
# What the scripts share. They never change directory, so the user's relative paths keep their meaning.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
bundle_marker=.nibblebench-bundle

use_preset() {
  preset=$1
  build=$root/build-$preset
  [[ $preset != release ]] || build=$root/build
}
use_preset "${NIBBLEBENCH_PRESET:-release}"

say() { echo "${0##*/}: $*" >&2; }

die() {
  say "$@"
  exit 2
}

have() { command -v "$1" >/dev/null; }

is_bundle() { [[ -f $1/$bundle_marker ]]; }

# One job per core, but no more than one per 2 GiB of free memory, which is what a large CUDA file takes.
job_count() {
  local cores by_memory
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  by_memory=$(awk '/^MemAvailable:/ { print int($2 / 2097152) }' /proc/meminfo)
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((by_memory < 1 ? 1 : by_memory < cores ? by_memory : cores))}"
}

# conda_install PREFIX PACKAGE...
conda_install() {
  local prefix=$1 verb=create tool
  shift
  [[ ! -d $prefix/conda-meta ]] || verb=install
  for tool in micromamba mamba conda; do
    have "$tool" || continue
    say "installing $* from conda-forge into $prefix"
    "$tool" "$verb" --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 ||
      die "$tool could not install $*"
    return
  done
  die "this needs $*; with micromamba, mamba or conda on the PATH, it gets that by itself"
}

cmake_is_new_enough() { have cmake && { echo 'cmake version 3.25' && cmake --version | head -n 1; } | sort -CV; }

get_cmake() {
  cmake_is_new_enough || PATH=$root/.deps/tools/bin:$PATH
  cmake_is_new_enough || conda_install "$root/.deps/tools" 'cmake>=3.25' ninja
  hash -r
}

configure() {
  local generator=()
  [[ ! -f $build/build.ninja && ! -f $build/Makefile ]] || return 0
  if [[ ! -f $build/CMakeCache.txt && -z ${CMAKE_GENERATOR:-} ]] && have ninja; then generator=(-G Ninja); fi
  cmake -S "$root" --preset "$preset" "${generator[@]}" || die "configuring failed; see docs/building.md"
}

# Configures, and builds the targets that are named, if any. Stdout is left to the program.
build_targets() {
  get_cmake
  mkdir -p "$build"
  {
    flock 9 # Several runs may start at once.
    configure
    (($# == 0)) || cmake --build "$build" --parallel "$(job_count)" --target "$@" || die "the build failed"
  } >&2 9>"$build/scripts.lock"
}

# Chooses a build for this machine alone, which is far quicker, unless a preset is named or the release build exists.
choose_build() {
  local usual=$root/build/bin/nibblebench
  [[ -z ${NIBBLEBENCH_PRESET:-} && (! -f $usual || -L $usual) ]] || return 0
  if nvidia-smi --list-gpus 2>/dev/null | grep -q '^GPU'; then use_preset native; else use_preset cpu; fi
}

# Unless a preset is named, the benchmark program is then build/bin/nibblebench.
build_for_this_machine() {
  choose_build
  build_targets nibblebench
  [[ -z ${NIBBLEBENCH_PRESET:-} && $preset != release ]] || return 0
  mkdir -p "$root/build/bin"
  ln -sfr "$build/bin/nibblebench" "$root/build/bin/nibblebench"
}

# Where a host may have cuBLAS without the loader knowing: a toolkit, a conda environment or pip's nvidia packages.
cublas_folders() {
  local prefix python nvcc
  nvcc=$(readlink -f "$(command -v nvcc)") || true
  for prefix in "${CUDA_HOME:-}" "${CUDA_PATH:-}" "${nvcc%/bin/nvcc}" /usr/local/cuda* /opt/cuda "${CONDA_PREFIX:-}"; do
    [[ -z $prefix ]] || printf '%s\n' "$prefix/lib64" "$prefix/lib"
  done
  for python in python3 python; do
    have "$python" || continue
    "$python" -c 'import sys; print(*sys.path, sep="\n")' | while read -r prefix; do
      printf '%s\n' "$prefix"/nvidia/*/lib
    done
  done
}

# Lets a bundle's programs find its libraries, and the host's cuBLAS of the version that they were built for.
set_library_path() {
  local library folder
  export LD_LIBRARY_PATH=$root/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  library=$(grep -saoE -m 1 'libcublas\.so\.[0-9]+' "$root/lib/libnibblebench.so") || return 0
  while read -r folder; do
    [[ -e $folder/$library ]] || continue
    LD_LIBRARY_PATH+=:$folder
    return
  done <<<"$(cublas_folders)"
}

# Sets `program` to the one of this name: from the bundle, or else freshly built.
locate_program() {
  if is_bundle "$root"; then
    program=$root/bin/$1
    set_library_path
  else
    if [[ $1 == nibblebench ]]; then build_for_this_machine; else build_targets "$1"; fi
    program=$build/bin/$1
  fi
}

# run_program NAME ARGUMENT...
run_program() {
  locate_program "$1"
  exec "$program" "${@:2}"
}

# Where the Python tools keep what they install.
tools_home() {
  if [[ -w $root ]]; then echo "$root/.deps"; else echo "${XDG_CACHE_HOME:-$HOME/.cache}/nibblebench"; fi
}

# The packages of these dependency groups of pyproject.toml, a line each.
requirements_of() {
  local group
  for group; do
    grep "^$group = \[" "$root/pyproject.toml" | grep -o '"[^" ]*"' | tr -d '"'
  done
}

# has_requirements PYTHON REQUIREMENT...: each is NAME or NAME>=VERSION.
has_requirements() {
  have "$1" && "$1" - "${@:2}" 2>/dev/null <<'END'
import importlib.metadata, re, sys
numbers = lambda text: [int(part) for part in re.findall(r"\d+", text)]
wanted = (each.partition(">=") for each in sys.argv[1:])
sys.exit(sys.version_info < (3, 10) or any(numbers(importlib.metadata.version(name)) < numbers(least) for name, _, least in wanted))
END
}

has_python_headers() {
  "$1" -c 'import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))'
}

# python_with GROUP...: prints the path of a Python that has these groups. That is the host's, or else an environment
# of ours that sees the host's packages and adds the missing ones.
python_with() {
  local host=${NIBBLEBENCH_PYTHON:-python3} home wanted environment
  home=$(tools_home)
  mapfile -t wanted < <(requirements_of "$@")
  [[ $* != *module* ]] || has_python_headers "$host" 2>/dev/null || host=$home/conda-python/bin/python
  has_requirements "$host" "${wanted[@]}" && command -v "$host" && return
  mkdir -p "$home"
  {
    flock 9
    has_requirements "$host" pip || host=$home/conda-python/bin/python
    have "$host" || conda_install "$home/conda-python" 'python>=3.10' pip
    environment=$home/python-$("$host" -c 'import sys; print(sys.prefix, sys.version)' | cksum | cut -d ' ' -f 1)
    [[ -x $environment/bin/python ]] || overlay_environment "$host" "$environment"
    if ! has_requirements "$environment/bin/python" "${wanted[@]}"; then
      say "installing ${wanted[*]} with pip into $environment"
      "$environment/bin/python" -m pip install --quiet --disable-pip-version-check --no-warn-conflicts "${wanted[@]}" ||
        die "pip could not install ${wanted[*]}"
    fi
  } >&2 9>"$home/python.lock"
  echo "$environment/bin/python"
}

# overlay_environment PYTHON FOLDER: unlike --system-site-packages, this also sees the packages of a virtual one.
overlay_environment() {
  local site
  "$1" -m venv --without-pip "$2"
  site=$("$2/bin/python" -c 'import site; print(site.getsitepackages()[0])')
  "$1" -c 'import sys; print(*(path for path in sys.path if path.endswith("-packages")), sep="\n")' >"$site/host.pth"
}

# Adds the Python package's compiled module to the build's targets.
configure_module() {
  local python
  python=$(python_with module) || exit
  build_targets
  grep -qxF "NIBBLEBENCH_PYTHON:STRING=$python" "$build/CMakeCache.txt" ||
    flock "$build/scripts.lock" cmake "-DNIBBLEBENCH_PYTHON=$python" --log-level=WARNING "$build" >&2 ||
    die "configuring the Python module failed; see docs/building.md"
}

# Makes that module importable: the bundle's, or else one that is freshly built.
use_module() {
  if is_bundle "$root"; then
    set_library_path
  else
    choose_build
    configure_module
    build_targets python_package
    export PYTHONPATH=$build/package/python${PYTHONPATH:+:$PYTHONPATH}
  fi
}

# run_python 'GROUP...' MODULE ARGUMENT...: runs a module, with the package importable.
run_python() {
  local groups python
  read -ra groups <<<"$1"
  python=$(python_with "${groups[@]}") || exit
  # Unlike python -m, this keeps the user's current folder off the module path.
  PYTHONPATH=$root/python${PYTHONPATH:+:$PYTHONPATH} exec "$python" -c 'import runpy, sys
sys.path = [path for path in sys.path if path]
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)' "${@:2}"
}

# answer_help MODULE ARGUMENT...: help should not wait for a build, or for PyTorch to be installed.
answer_help() {
  local argument
  for argument in "${@:2}"; do
    [[ $argument != -h && $argument != --help ]] || run_python '' "$1" --help
  done
}
