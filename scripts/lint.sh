# ./dev lint. Tools that the distributions lack are installed under build/tools.

readonly LINT_CHECKS=(format shell proto python deploy tidy)
readonly BUF_VERSION=1.66
readonly COMPOSE_VERSION=5.5
readonly KUBERNETES_VERSIONS=(1.27 1.37) # From the first with stable gRPC probes.

# Prints the project's files, committed or not, that match the given patterns.
sources() {
  local file
  git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
    if [[ -e $file ]]; then echo "$file"; fi
  done
}

lint_format() {
  install_packages clang-format-19
  sources '*.h' '*.cc' '*.cu' '*.cuh' | xargs clang-format-19 --dry-run --Werror
}

lint_shell() {
  install_packages shellcheck
  # The files in scripts/ are checked as parts of the programs that source them.
  shellcheck --external-sources --check-sourced --source-path=SCRIPTDIR \
    dev .ci/run scripts/gpu-check
}

# conda_tool PROGRAM VERSION puts conda-forge's build of it first on PATH.
conda_tool() {
  local prefix=$BUILD/tools/$1 installer
  PATH=$prefix/bin:$PATH
  if [[ -x $prefix/bin/$1 ]]; then return; fi
  installer=$(type -P micromamba mamba conda | head -n 1) || true
  [[ -n $installer ]] || die "install $1, or micromamba, mamba or conda to install it with"
  "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$1=$2"
}

lint_proto() {
  command -v buf >/dev/null || conda_tool buf "$BUF_VERSION"
  buf lint
  buf format --diff --exit-code
  local release
  for release in tests/compatibility/releases/*/sources.tar.gz; do
    buf breaking --against "$release"
  done
}

lint_python() {
  local product tests
  mapfile -t product < <(sources '*.py' ':!tests')
  mapfile -t tests < <(sources 'tests/*.py')
  prepare_python
  "$VENV/bin/ruff" check "${product[@]}" "${tests[@]}"
  "$VENV/bin/ruff" format --diff "${product[@]}" "${tests[@]}"
  "$VENV/bin/mypy" --strict "${product[@]}"
  "$VENV/bin/mypy" --cache-dir .mypy_cache/tests "${tests[@]}"
}

# Needs no container engine and no cluster.
lint_deploy() {
  local compose=(docker compose) variant variants=() version warnings
  prepare_python
  "$VENV/bin/hadolint" Dockerfile

  # Debian 12's docker-compose is too old for these files.
  if ! "${compose[@]}" version &>/dev/null; then
    conda_tool docker-compose "$COMPOSE_VERSION"
    compose=(docker-compose)
  fi
  "${compose[@]}" --file compose.yaml config --quiet
  for variant in deploy/compose.*.yaml; do
    "${compose[@]}" --file compose.yaml --file "$variant" config --quiet
    variants+=(--file "$variant")
  done
  "${compose[@]}" --file compose.yaml "${variants[@]}" config --quiet

  # An unknown kind or API version is only a warning to this tool.
  for version in "${KUBERNETES_VERSIONS[@]}"; do
    warnings=$("$VENV/bin/kubernetes-validate" --strict --quiet --kubernetes-version "$version" \
      deploy/kubernetes/*.yaml) || die "$warnings"
    [[ -z $warnings ]] || die "$warnings"
  done
}

# The sources that this configuration compiles, which without the CUDA Toolkit is not all of them,
# and the fuzzers, whose flags clang-tidy infers from their neighbours.
tidy_sources() {
  local file
  sources '*.cc' | while read -r file; do
    if [[ $file == tests/fuzz/* ]] || grep -qF "\"$ROOT/$file\"" "$BUILD/compile_commands.json"; then
      echo "$file"
    fi
  done
}

lint_tidy() {
  task_build # For the generated headers.
  # From release 22 it skips system headers, and so takes a quarter of the time. Ubuntu 24.04 lacks it.
  local tidy=clang-tidy-22
  (install_packages "$tidy") || tidy=clang-tidy-19
  install_packages "$tidy"
  # It cannot read the headers that GCC has precompiled.
  mkdir -p "$BUILD/tidy"
  sed -E 's/ -include [^ ]+cmake_pch\.hxx//' "$BUILD/compile_commands.json" \
    >"$BUILD/tidy/compile_commands.json"
  tidy_sources | xargs --max-procs="$JOBS" --max-args=1 \
    "$tidy" -p "$BUILD/tidy" --quiet --warnings-as-errors='*' --extra-arg=-fno-caret-diagnostics
}

# Runs every check asked for, even after one has failed.
task_lint() {
  local check failed=()
  (($# > 0)) || set -- "${LINT_CHECKS[@]}"
  for check; do
    [[ " ${LINT_CHECKS[*]} " == *" $check "* ]] || die "lint has no '$check', only: ${LINT_CHECKS[*]}"
  done
  install_packages git
  cd "$ROOT"
  for check; do
    say "lint $check"
    # Tested with || or if, the check would run with errexit off and report only its last command.
    set +e
    (
      set -e
      "lint_$check"
    )
    local status=$?
    set -e
    ((status == 0)) || failed+=("$check")
  done
  ((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
  say "lint passed: $*"
}
