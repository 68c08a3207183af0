# ./dev sanitize. Each sanitizer has a build folder of its own.

# build_sanitized SANITIZER TARGET... builds into build-SANITIZER.
build_sanitized() {
  local folder=$ROOT/build-$1
  install_packages "${BUILD_PACKAGES[@]}" "${FUZZ_PACKAGES[@]}"
  configure "$folder" -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 \
    -DWARPFOLD_SANITIZER="$1"
  cmake --build "$folder" --parallel "$JOBS" --target "${@:2}" >&2
}

# A test may never ask how a server that it started ended, so every report goes to a file, and any
# such file fails the run.
sanitize_tests() {
  local folder=$ROOT/build-$1 status=0
  local reports=$folder/reports
  rm -rf "$reports"
  mkdir "$reports"
  ASAN_OPTIONS="log_path=$reports/asan" \
    UBSAN_OPTIONS="log_path=$reports/asan print_stacktrace=1" \
    TSAN_OPTIONS="log_path=$reports/tsan halt_on_error=1" \
    ctest --test-dir "$folder" --parallel "$JOBS" --output-on-failure --no-tests=error "${@:2}" ||
    status=$?
  if compgen -G "$reports/*" >/dev/null; then
    tail -v -n +1 "$reports"/* >&2
    die "a sanitizer reported a fault"
  fi
  return "$status"
}

task_sanitize() {
  if [[ ${1:-} == thread ]]; then
    build_sanitized thread concurrency_test
    sanitize_tests thread --tests-regex '^concurrency_test' "${@:2}"
    return
  fi
  prepare_tests
  mkdir -p "$ROOT/build-address"
  ln -sfn "$BUILD/tools" "$ROOT/build-address/tools"
  build_sanitized address all
  sanitize_tests address "$@"
}
