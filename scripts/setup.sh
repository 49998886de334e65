#!/bin/sh
# Installs whichever system packages are missing, through apt, dnf, pacman or Homebrew.
# Usage: setup.sh [build] [test] [lint] [venv] [package] [aarch64] [clang] [converters]
set -eu

has_program() { command -v "$1" >/dev/null 2>&1; }

# The build directory holds the headers that CMake has fetched.
has_file() {
  for prefix in ${QWREN_SYSTEM_PREFIXES:-/usr /usr/local /opt/homebrew} "${QWREN_BUILD:-build}"; do
    for path in "$@"; do [ -e "$prefix/$path" ] && return 0; done
  done
  return 1
}

manager=none
for candidate in brew pacman dnf apt-get; do ! has_program $candidate || manager=$candidate; done

# Usage: select_names APT DNF PACMAN BREW. Without a package manager, the message gives Debian's names.
select_names() {
  case $manager in
    dnf) names=$2 ;;
    pacman) names=$3 ;;
    brew) names=$4 ;;
    *) names=$1 ;;
  esac
  echo "${names:+ $names}"
}

required="" optional=""
require() { required=$required$(select_names "$@"); }
# CMake fetches a pinned header where its package cannot be installed.
prefer() { optional=$optional$(select_names "$@"); }

for purpose in "$@"; do
  case $purpose in
    build)
      has_program "${CXX:-c++}" || require g++ gcc-c++ gcc gcc
      has_program cmake || require cmake cmake cmake cmake
      has_program python3 || require "python3 ca-certificates" python3 python python
      [ -n "${STB_INCLUDE_DIR:-}" ] || has_file include/stb/stb_image.h include/stb_image.h ||
        prefer libstb-dev stb_image-devel stb ""
      [ "$(uname)" != Darwin ] || has_file opt/libomp || require libomp-dev "" "" libomp
      ;;
    test) has_file include/catch2 || prefer catch2 catch-devel catch2 catch2 ;;
    lint)
      has_program clang-format || require clang-format clang-tools-extra clang clang-format
      has_program clang-tidy || require clang-tidy clang-tools-extra clang llvm
      ;;
    package)
      ! has_program dpkg || { has_program dpkg-shlibdeps && has_program file; } || require "dpkg-dev file" "" "" ""
      ;;
    aarch64)
      has_program aarch64-linux-gnu-g++ || require g++-aarch64-linux-gnu gcc-c++-aarch64-linux-gnu aarch64-linux-gnu-gcc ""
      has_program qemu-aarch64 || require qemu-user qemu-user qemu-user ""
      ;;
    clang)
      has_program clang++ || require "clang libomp-dev" "clang libomp-devel" "clang openmp" llvm
      find "$(clang++ -print-resource-dir 2>/dev/null)/lib/" -name 'libclang_rt.asan*' 2>/dev/null | grep -q . ||
        require libclang-rt-dev compiler-rt compiler-rt ""
      ;;
    converters)
      has_program pdftoppm || require poppler-utils poppler-utils poppler poppler
      has_program vips || require libvips-tools vips-tools libvips vips
      has_program tesseract || require tesseract-ocr tesseract "tesseract tesseract-data-eng" tesseract
      ;;
    venv) python3 -c "import ensurepip" 2>/dev/null || require python3-venv python3 python python ;;
  esac
done
[ -n "$required$optional" ] || exit 0

run_as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

install_packages() {
  echo "Installing: $*" >&2
  case $manager in
    apt-get) run_as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" ;;
    dnf) run_as_root dnf install -y -q "$@" ;;
    pacman) run_as_root pacman -S --needed --noconfirm "$@" ;;
    brew) brew install "$@" ;;
    *) return 1 ;;
  esac
}

# One broken source fails the update, but the others are still usable.
[ $manager != apt-get ] || run_as_root apt-get update -qq || true
if [ -n "$required" ] && ! install_packages $required; then
  echo "Please install these packages, and run make again:$required" >&2
  exit 1
fi
for package in $optional; do install_packages "$package" || echo "A pinned header will replace $package." >&2; done
