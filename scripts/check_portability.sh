#!/bin/sh
# Runs both tiny models and Arm's kernel tests on emulated processors, and compiles the CUDA back end.
# Usage: check_portability.sh BUILD, after `make test` there. The models are the ones that were quantised on this machine.
set -eu
export OMP_WAIT_POLICY=passive  # Several programs share the cores.
native=$1
jobs=$(getconf _NPROCESSORS_ONLN)
scripts/setup.sh aarch64

# Unoptimised code builds sooner. The kernels are optimised whatever this says.
build_targets() {
  directory=$1 targets=$2
  shift 2
  cmake -S . -B "$directory" --log-level=WARNING -DCMAKE_BUILD_TYPE=None -DQWREN_WERROR=ON -DCMAKE_UNITY_BUILD=ON "$@" >/dev/null
  cmake --build "$directory" -j "$jobs" --target $targets >/dev/null
}

assert_equal() {
  [ "$1" = "$2" ] || { echo "expected $2, and got $1" >&2 && exit 1; }
}

generate_codes() { "$@" -m "$native/tests/digits-q8.qwren" -p 12.40 --temp 0 --json --codes -q | grep -o '"codes": .*]]'; }

# Usage: check_kernels KERNEL_SET BIN [EMULATOR...]
check_kernels() {
  kernels=$1 bin=$2
  shift 2
  echo "$kernels: $* $bin"
  assert_equal "$("$@" "$bin/qwren-vl" --version | sed 's/.*kernels: //')" "$kernels)"
  for preset in lossless q8 q4; do
    assert_equal "$("$@" "$bin/qwren-vl" -m "$native/tests/reader-$preset.qwren" -i tests/data/receipts/1.jpg -p "What is the total?" -q)" 8.59
  done
  assert_equal "$(generate_codes "$@" "$bin/qwren-tts")" "$(generate_codes "$native/bin/qwren-tts")"
}

check_kernels scalar "$native/bin" qemu-x86_64 -cpu Nehalem

build_targets "$native/arm" "qwren-vl qwren-tts qwren-ggml-tests" -DQWREN_TESTS=ON -DCMAKE_CXX_FLAGS=-Og \
  -DCMAKE_TOOLCHAIN_FILE="$PWD/scripts/packaging/aarch64.cmake"
export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
check_kernels neon "$native/arm/bin" qemu-aarch64 -cpu cortex-a57
check_kernels neon-dot "$native/arm/bin" qemu-aarch64 -cpu cortex-a76
check_kernels neon-i8mm "$native/arm/bin" qemu-aarch64 -cpu max,midr=0x410fd4f0  # the ID of a Neoverse V2
QWREN_CPU=neon qemu-aarch64 -cpu cortex-a57 "$native/arm/tests/qwren-ggml-tests" &
without_dot=$!
QWREN_CPU=neon-dot qemu-aarch64 -cpu cortex-a76 "$native/arm/tests/qwren-ggml-tests" &
with_dot=$!
QWREN_CPU=neon-i8mm qemu-aarch64 -cpu max "$native/arm/tests/qwren-ggml-tests" &
with_i8mm=$!

# From PyPI, where the machine has no toolkit. Before Ampere, the kernels take another path.
if ! command -v nvcc >/dev/null && [ ! -e /usr/local/cuda ]; then
  make BUILD="$native" "$native/venv-cuda/ready"
  export CUDA_PATH="$(echo "$(cd "$native" && pwd)"/venv-cuda/lib/*/site-packages/nvidia/cu13)"
fi
build_targets "$native/cuda" qwren_cuda -DQWREN_CUDA=ON -DQWREN_CUDA_ARCHS="75 87"
for tests in $without_dot $with_dot $with_i8mm; do wait "$tests"; done
