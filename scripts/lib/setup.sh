# Set-up shared by the scripts. Source it, then call `build_project`. docs/install.md lists the
# environment variables that steer it.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=$(realpath -m "${TPO_BUILD_DIR:-$root/build}")
environments=${XDG_CACHE_HOME:-${HOME:-$build}/.cache}/tpo
python=$build/venv/bin/python
jobs=${TPO_JOBS:-$(nproc)}
cmake_arguments=()

library_packages=(
  ccache cmake g++ libcli11-dev libgmock-dev libgtest-dev libopenblas-dev librapidcheck-dev
  ninja-build nlohmann-json3-dev python3-venv
)
llvm_packages=(
  clang-22 clang-format-22 clang-tidy-22 libclang-rt-22-dev libmlir-22-dev lld-22 llvm-22-dev
  llvm-22-tools mlir-22-tools
)

say() { printf '==> %s\n' "$*" >&2; }
fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}
has() { command -v "$1" >/dev/null; }

# Runs a command, and shows its output only if it fails.
quietly() {
  local log=$build/setup-$BASHPID.log
  "$@" >"$log" 2>&1 && rm "$log" && return
  tail -n 40 "$log" >&2
  fail "$1 failed; its whole output is in $log"
}

# start NAME COMMAND...
# Runs a command in the background. `finish NAME` waits for it, shows its output and has its status.
declare -A started
start() {
  # Bash would have it ignore Ctrl-C.
  (
    trap - INT QUIT
    "${@:2}"
  ) >"$build/$1.log" 2>&1 &
  started[$1]=$!
}
finish() {
  local status=0
  wait "${started[$1]}" || status=$?
  cat "$build/$1.log"
  return "$status"
}

# exclusively NAME COMMAND...
# scripts/test and scripts/lint may run side by side. They take turns at what they both write.
exclusively() { flock --close "$build/$1.lock" "${@:2}"; }

# Succeeds if the packages are installed, or could be.
install_debian_packages() {
  has apt-get || return 1
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} == 0)) && return
  ((EUID == 0)) || return 1
  # One unreachable source fails the update, and the others may still have everything.
  apt-get update >/dev/null 2>&1 || true
  apt-get install --simulate "${missing[@]}" >/dev/null 2>&1 || return 1
  say "Installing ${missing[*]}"
  DEBIAN_FRONTEND=noninteractive quietly apt-get install -y --no-install-recommends "${missing[@]}"
}

use_clang_from() {
  export PATH=$1/bin:$PATH
  cmake_arguments+=("-DCMAKE_C_COMPILER=$1/bin/clang" "-DCMAKE_CXX_COMPILER=$1/bin/clang++"
    -DCMAKE_{EXE,SHARED}_LINKER_FLAGS=-fuse-ld=lld)
  mlir_dir=${MLIR_DIR:-$1/lib/cmake/mlir}
}

has_conda_client() { has micromamba || has mamba || has conda; }

# The clients differ in their flags and their output, so mamba or conda only fetches micromamba.
require_micromamba() {
  has micromamba && return
  local prefix=$environments/micromamba
  if [[ ! -x $prefix/bin/micromamba ]]; then
    say "Installing micromamba from conda-forge into $prefix"
    rm -rf "$prefix"
    quietly "$(command -v conda || command -v mamba)" create --yes --prefix "$prefix" \
      --override-channels --channel conda-forge micromamba
  fi
  export PATH=$PATH:$prefix/bin
}

# create_conda_environment NAME [FUNCTION]
# Makes $environments/NAME hold scripts/lib/NAME.yml. FUNCTION finishes a new one, given its folder.
create_conda_environment() {
  local prefix=$environments/$1 spec=$root/scripts/lib/$1.yml
  cmp -s "$spec" "$prefix/spec.yml" && return
  require_micromamba
  say "Installing from conda-forge into $prefix"
  rm -rf "$prefix"
  quietly micromamba create --yes --prefix "$prefix" --file "$spec"
  "${2:-true}" "$prefix"
  cp "$spec" "$prefix/spec.yml"
}

# tpo links MLIR statically. Installing the one package by its address leaves out the shared
# libraries, which some mirrors lack. MLIR's CMake files still check that files have their names.
add_static_mlir() {
  micromamba search --json --channel conda-forge mlir=22.1.0 | "$1/bin/python" -c '
import json, sys
print("@EXPLICIT\n{url}#{md5}".format(**json.load(sys.stdin)["result"]["pkgs"][0]))
' >"$1/mlir.txt"
  quietly micromamba install --yes --prefix "$1" --file "$1/mlir.txt"
  (cd "$1/lib" && grep -oh 'lib[A-Za-z0-9_]*\.so\.22\.1' cmake/mlir/*.cmake | xargs touch -a)
}

choose_toolchain() {
  local wanted=${TPO_TOOLCHAIN:-auto}
  local prefix=$environments/toolchain
  [[ $wanted =~ ^(auto|conda)$ ]] || fail "TPO_TOOLCHAIN cannot be '$wanted'; use auto or conda"
  [[ -z ${MLIR_DIR:-} || -f $MLIR_DIR/MLIRConfig.cmake ]] ||
    fail "MLIR_DIR ($MLIR_DIR) holds no MLIRConfig.cmake; point it at MLIR 22's lib/cmake/mlir"

  if [[ $wanted == auto && -n ${MLIR_DIR:-} ]]; then
    # The user's MLIR goes with the user's compiler. CMake names any library that is missing.
    if install_debian_packages "${library_packages[@]}" || ! has_conda_client; then
      mlir_dir=$MLIR_DIR
      return
    fi
  elif [[ $wanted == auto ]] &&
    install_debian_packages "${library_packages[@]}" "${llvm_packages[@]}"; then
    use_clang_from /usr/lib/llvm-22
    return
  fi
  has_conda_client || fail "Debian's MLIR 22 packages cannot be installed here; put micromamba," \
    "mamba or conda on PATH, or set MLIR_DIR (see docs/install.md)"
  create_conda_environment toolchain add_static_mlir
  use_clang_from "$prefix"
  cmake_arguments+=("-DCMAKE_PREFIX_PATH=$prefix;$prefix/$(uname -m)-conda-linux-gnu/sysroot/usr")
}

# Makes build/venv hold the pinned Python tools.
install_python_tools() {
  local requirements=$root/scripts/lib/requirements.txt
  cmp -s "$requirements" "$build/venv/requirements.txt" && [[ -x $python ]] && return
  say "Installing Python tools into $build/venv"
  quietly python3 -m venv --clear "$build/venv"
  quietly "$python" -m pip install --requirement "$requirements"
  cp "$requirements" "$build/venv/requirements.txt"
}

# fetch_headers VARIABLE PACKAGE VERSION FOLDER
# Unpacks one of NVIDIA's wheels, and sets VARIABLE to the path of FOLDER in it.
fetch_headers() {
  local target=$build/$2-$3
  printf -v "$1" %s "$target/$4"
  [[ -d $target/$4 ]] && return
  install_python_tools
  say "Fetching the headers of $2"
  # Only the headers are used, so the wheel for any Python serves.
  quietly "$python" -m pip install --no-deps --no-compile --only-binary :all: \
    --python-version 3.11 --upgrade --target "$target" "$2==$3"
}

# Unpacks the releases whose own checks the tests apply to what the advisor writes, and the newest
# megatron-core, on which tpo's layers are tested too.
fetch_validators() {
  local package target
  for package in megatron-core==0.19.2 transformer-engine==2.20.2 megatron-core==0.21.0; do
    target=$build/validators/${package%==*}
    [[ $package == megatron-core==0.21.0 ]] && target+=-newest
    [[ -f $target/$package ]] && continue
    say "Fetching $package"
    rm -rf "$target"
    quietly "$environments/pytorch/bin/python" -m pip install --no-deps --only-binary :all: \
      --no-compile --target "$target" "$package"
    touch "$target/$package"
  done
}

find_cuda() {
  local nvcc
  for nvcc in "${CUDA_HOME:+$CUDA_HOME/bin/nvcc}" "$(command -v nvcc)" /usr/local/cuda/bin/nvcc ""; do
    [[ -x $nvcc ]] && break
  done
  if [[ -z $nvcc || ${TPO_CUDA:-} == OFF ]]; then
    cmake_arguments+=("-DTPO_CUDA=${TPO_CUDA:-OFF}")
    return
  fi
  local frontend=${CUDNN_FRONTEND_INCLUDE_DIR:-} cutlass=${CUTLASS_INCLUDE_DIR:-}
  [[ -n $frontend ]] || fetch_headers frontend nvidia-cudnn-frontend 1.16.0 include
  [[ -n $cutlass ]] || fetch_headers cutlass nvidia-cutlass 4.2.0.0 cutlass_library/source/include
  cmake_arguments+=("-DTPO_CUDA=${TPO_CUDA:-AUTO}"
    "-DCUDAToolkit_ROOT=$(dirname "$(dirname "$(realpath "$nvcc")")")"
    "-DCMAKE_CUDA_HOST_COMPILER=$(command -v g++)"
    "-DCUDNN_FRONTEND_INCLUDE_DIR=$frontend" "-DCUTLASS_INCLUDE_DIR=$cutlass")
}

built_with_cuda() { grep -q '^TPO_HAS_CUDA:INTERNAL=ON' "$build/CMakeCache.txt"; }

configure() {
  mkdir -p "$build"
  choose_toolchain
  has cmake && has ninja || fail "cmake or ninja is missing; install both"
  find_cuda
  has ccache && cmake_arguments+=(-DCMAKE_{C,CXX,CUDA}_COMPILER_LAUNCHER=ccache)
  cmake_arguments+=(-G Ninja -S "$root" -B "$build" "-DMLIR_DIR=$mlir_dir")

  # Other arguments mean another toolchain, whose cached findings would mislead.
  local stamp=$build/cmake-arguments
  if [[ ! -f $stamp || $(<"$stamp") != "${cmake_arguments[*]}" ]]; then
    say "Configuring $build"
    rm -f "$stamp"
    quietly cmake --fresh "${cmake_arguments[@]}"
    echo "${cmake_arguments[*]}" >"$stamp"
  fi
  built_with_cuda ||
    say "Building without the CUDA executor, which needs CUDA 12.8 or later and cuDNN 9"
}

build_targets() {
  say "Building"
  exclusively ninja cmake --build "$build" --parallel "$jobs" --target "$@" >&2
}

# build_project [TARGET...]
build_project() {
  configure
  build_targets "${@:-all}"
}

install_for_tests() {
  install_python_tools
  install_debian_packages chromium-headless-shell || say "The HTML report's test needs Chromium"
  install_debian_packages openmpi-bin || say "The self-test's run under mpirun needs Open MPI"
  if has_conda_client; then
    create_conda_environment pytorch
    fetch_validators
  fi
}

# Builds, and meanwhile installs what the tests need.
prepare_tests() {
  local status=0
  configure
  start install install_for_tests
  build_targets all || status=1
  finish install >&2 || status=1
  return "$status"
}
