# The packages that each task needs. Debian 12 and Ubuntu 24.04 give them the same names.

readonly BUILD_PACKAGES=(
  cmake g++ ninja-build pkgconf python3
  libabsl-dev libcli11-dev libspdlog-dev libtbb-dev nlohmann-json3-dev prometheus-cpp-dev
  libgrpc++-dev libprotobuf-dev protobuf-compiler protobuf-compiler-grpc
  libzip-dev
  # LLVM's CMake package names zlib and zstd, but its Debian package does not depend on them.
  llvm-19-dev libzstd-dev zlib1g-dev
  # Every build configures the tests.
  libboost-context-dev libgmock-dev libgtest-dev librapidcheck-dev
)
readonly TEST_PACKAGES=(git openssl python3-numpy python3-venv)
readonly FUZZ_PACKAGES=(clang-19 libclang-rt-19-dev)
readonly BUNDLE_PACKAGES=(patchelf xz-utils)

# Installs those of the given packages that are missing.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "dev: no apt-get here, so assuming that you have the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package; do
    dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null |
      grep -x installed >/dev/null || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing ${missing[*]}"
  # One unreachable source fails the update, but need not fail the installation.
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends "${missing[@]}" >&2 ||
    die "could not install: ${missing[*]}"
}
