# ./dev bundle: the release's programs and its tests, in one small archive for a GPU host.

readonly BUNDLE_NAME=warpfold-bundle
readonly BUNDLE_LIMIT_MIB=56 # So that it and the sources travel together in 64 MiB.
readonly BUNDLE_PROGRAMS=(
  warpfold-server warpfold device_test warpfold-bench warpfold-bench-cuda warpfold-sweep
  warpfold-bench-peers.py warpfold-bench-transfer
)
readonly BUNDLE_TARGETS=(
  warpfold-server warpfold_cli device_test warpfold-bench warpfold-bench-transfer warpfold-sweep
)
# CUB and the CUDA runtime are compiled into warpfold-bench-cuda.
readonly BUNDLE_COMPILED_IN=(cuda-cccl_linux-64 cuda-cudart-static_linux-64)

task_bundle() {
  local stage=$BUILD/$BUNDLE_NAME archive=$BUILD/$BUNDLE_NAME.tar.xz bytes
  install_packages "${RELEASE_PACKAGES[@]}" "${BUNDLE_PACKAGES[@]}"
  prepare_python # It generates the Python client's messages.
  build_pinned ON "${BUNDLE_TARGETS[@]}"

  say "Packing $archive"
  rm -rf "$stage" "$archive"
  mkdir -p "$stage/bin" "$stage/python"
  cp "${BUNDLE_PROGRAMS[@]/#/$RELEASE_BUILD/bin/}" "$stage/bin"
  python3 -B "$ROOT/scripts/release/relocate.py" "$stage" "${BUNDLE_COMPILED_IN[@]}"
  cp "$ROOT/scripts/gpu-check" "$ROOT/scripts/server.sh" "$stage"
  tar --create --exclude=__pycache__ --directory "$ROOT/client/python" warpfold \
    --directory "$ROOT/tests/cuda" gpu_tensors_check.py | tar --extract --directory "$stage/python"
  git -C "$ROOT" describe --always --dirty >"$stage/REVISION" 2>/dev/null ||
    echo unknown >"$stage/REVISION"

  # The filter for x86 code and the large dictionary are what make room for NVRTC.
  pack_folder "$stage" | xz --threads=1 --x86 --lzma2=preset=9 >"$archive"
  bytes=$(stat --format=%s "$archive")
  if ((bytes >= BUNDLE_LIMIT_MIB << 20)); then
    rm "$archive"
    die "the bundle has $bytes bytes; it must stay under $BUNDLE_LIMIT_MIB MiB"
  fi
  show_size "$archive"
  echo "On the GPU host: tar -xf $BUNDLE_NAME.tar.xz && $BUNDLE_NAME/gpu-check"
}
