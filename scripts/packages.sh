# The packages that each task needs. Debian 12 and Ubuntu 24.04 give them the same names.

readonly BUILD_PACKAGES=(
  cmake g++ ninja-build pkgconf python3
  libabsl-dev libcli11-dev libssl-dev libtbb-dev nlohmann-json3-dev prometheus-cpp-dev
  libgrpc++-dev libprotobuf-dev protobuf-compiler protobuf-compiler-grpc
  libisal-dev libjemalloc-dev libsqlite3-dev libzip-dev
  # LLVM's CMake package names zlib and zstd, but its Debian package does not depend on them.
  llvm-19-dev libzstd-dev zlib1g-dev
  libboost-context-dev libgmock-dev libgtest-dev librapidcheck-dev
)
readonly TEST_PACKAGES=(dpkg-dev file git openssl python3-numpy python3-venv)
readonly IMAGE_PACKAGES=(debootstrap iproute2 python3)
readonly FUZZ_PACKAGES=(clang-19 libclang-rt-19-dev llvm-19)
# The compiler and the libraries of a release come from release/pins.txt.
readonly RELEASE_PACKAGES=(ca-certificates python3)
readonly BUNDLE_PACKAGES=(g++ xz-utils) # The tests' CMake files look for the simulator's compiler.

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

# Puts prometheus and promtool in build/tools/prometheus. Installing their package would also start
# a service that listens on every interface.
unpack_prometheus() {
  local folder=$BUILD/tools/prometheus packages=(prometheus) archive
  if [[ -d $folder ]]; then return; fi
  if ! command -v apt-get >/dev/null; then
    echo "dev: no apt-get here, so assuming that prometheus and promtool are on PATH" >&2
    return
  fi
  say "Unpacking Prometheus in $folder"
  rm -rf "$folder.new"
  mkdir -p "$folder.new"
  (
    cd "$folder.new"
    # Lists of its own, which are fresh and need no root.
    local apt=(-qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/lists")
    mkdir -p lists/partial
    apt-get "${apt[@]}" update >&2 || true
    # It has its own package after Debian 12.
    if apt-cache "${apt[@]}" show promtool 2>/dev/null | grep '^Package:' >/dev/null; then
      packages+=(promtool)
    fi
    apt-get "${apt[@]}" download "${packages[@]}" >&2
    for archive in *.deb; do dpkg-deb --extract "$archive" unpacked; done
  )
  mv "$folder.new/unpacked/usr/bin" "$folder"
  rm -rf "$folder.new"
}
