# ./dev fuzz. It shares its build with ./dev sanitize.

readonly FUZZ_TARGETS=(expression files request state)

# fuzz_target SECONDS TARGET goes on from the corpus of earlier runs.
fuzz_target() {
  local programs=$ROOT/build-address/bin/$2 folder=$ROOT/build-address/fuzz/$2
  local flags=(-max_total_time="$1" -max_len=4096 -timeout=30 -artifact_prefix="$folder/")
  if [[ -e $ROOT/tests/fuzz/$2.dict ]]; then flags+=(-dict="$ROOT/tests/fuzz/$2.dict"); fi
  say "Fuzzing $2 for $1 seconds"
  mkdir -p "$folder/corpus"
  "${programs}_fuzz_test" 0 "$folder/corpus"
  UBSAN_OPTIONS=print_stacktrace=1 "${programs}_fuzzer" "${flags[@]}" "$folder/corpus"
}

task_fuzz() {
  local seconds=${1:-60} target
  [[ $seconds =~ ^[1-9][0-9]*$ ]] || die "fuzz takes a number of seconds, not '$seconds'"
  local targets=("${@:2}")
  ((${#targets[@]} > 0)) || targets=("${FUZZ_TARGETS[@]}")
  for target in "${targets[@]}"; do
    [[ " ${FUZZ_TARGETS[*]} " == *" $target "* ]] ||
      die "fuzz has no '$target', only: ${FUZZ_TARGETS[*]}"
  done
  build_sanitized address "${targets[@]/%/_fuzzer}" "${targets[@]/%/_fuzz_test}"
  for target in "${targets[@]}"; do fuzz_target "$seconds" "$target"; done
}
