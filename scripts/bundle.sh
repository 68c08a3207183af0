# ./dev bundle: one relocatable archive for a GPU host that has none of the build's packages.

readonly BUNDLE_NAME=warpfold-bundle
readonly BUNDLE_LIMIT_MIB=48
readonly BUNDLE_PROGRAMS=(
  warpfold-server warpfold device_test warpfold-bench warpfold-bench-cuda warpfold-sweep
)
readonly BUNDLE_TARGETS=(warpfold-server warpfold_cli device_test warpfold-bench warpfold-sweep)
# glibc and the C++ runtime are the host's. So are the driver and NVRTC, which are opened at run
# time and never linked.
readonly HOST_LIBRARIES='^(ld-linux.*|lib(c|dl|m|mvec|pthread|resolv|rt|gcc_s|stdc\+\+))\.so'

# Prints "NAME PATH" for each library that the programs load, directly or not, and the host lacks.
bundled_libraries() {
  env -u LD_LIBRARY_PATH ldd "$@" | sed -En 's/^\t(\S+) => (.*)/\1 \2/p' |
    sed -E 's/ \(0x[0-9a-f]+\)$//' | grep -Ev "$HOST_LIBRARIES" | sort --unique --key=1,1
}

# relocate SOURCE TARGET copies a program or library so that it looks for libraries in ../lib.
relocate() {
  strip --strip-unneeded -o "$2" "$1"
  patchelf --set-rpath "\$ORIGIN/../lib" "$2"
}

task_bundle() {
  local stage=$BUILD/$BUNDLE_NAME archive=$BUILD/$BUNDLE_NAME.tar.xz name path libraries bytes
  install_packages "${BUILD_PACKAGES[@]}" "${BUNDLE_PACKAGES[@]}"
  configure "$BUILD"
  [[ -d $BUILD/server/cuda ]] || die "a bundle is for a GPU host, so it needs the CUDA Toolkit"
  task_build "${BUNDLE_TARGETS[@]}"

  say "Packing $archive"
  rm -rf "$stage" "$archive"
  mkdir -p "$stage/bin" "$stage/lib"
  for name in "${BUNDLE_PROGRAMS[@]}"; do relocate "$BUILD/bin/$name" "$stage/bin/$name"; done
  libraries=$(bundled_libraries "${BUNDLE_PROGRAMS[@]/#/$BUILD/bin/}")
  while read -r name path; do
    [[ -f $path ]] || die "$name: $path"
    [[ $name != libcuda.* && $name != libnvrtc.* ]] || die "$name must be the host's, not linked"
    relocate "$path" "$stage/lib/$name"
  done <<<"$libraries"
  cp "$BUILD/bin/warpfold-bench-peers.py" "$stage/bin"
  cp "$ROOT/scripts/gpu-check" "$ROOT/scripts/server.sh" "$stage"
  git -C "$ROOT" describe --always --dirty >"$stage/REVISION" 2>/dev/null ||
    echo unknown >"$stage/REVISION"

  tar --create --directory "$BUILD" --owner=0 --group=0 --sort=name "$BUNDLE_NAME" |
    xz --threads="$JOBS" >"$archive"
  bytes=$(stat --format=%s "$archive")
  if ((bytes >= BUNDLE_LIMIT_MIB << 20)); then
    rm "$archive"
    die "the bundle has $bytes bytes; it must stay under $BUNDLE_LIMIT_MIB MiB"
  fi
  echo "$archive: $(numfmt --to=iec-i --suffix=B --format=%.1f "$bytes")"
  echo "On the GPU host: tar -xf $BUNDLE_NAME.tar.xz && $BUNDLE_NAME/gpu-check"
}
