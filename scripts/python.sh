# Python environments: one to test and lint the client in, one for the examples on real data, and one
# for the benchmark's peers.

readonly VENV=$BUILD/tools/python
readonly EXAMPLES_ENV=$BUILD/tools/examples
readonly PEERS_VENV=$BUILD/tools/peers
readonly PEERS=(numpy==2.4.6 torch==2.16.0 jax==0.10.2 faiss-cpu==1.16.1)

prepare_python() {
  local requirements=$ROOT/scripts/requirements.txt
  local install=("$VENV/bin/pip" install --quiet --disable-pip-version-check --no-compile)
  # The copy is made last, so it also shows that the installation finished.
  if ! cmp --silent "$requirements" "$VENV/requirements.txt"; then
    install_packages python3-venv
    say "Making $VENV"
    python3 -m venv --clear "$VENV"
    "${install[@]}" --requirement "$requirements"
    cp "$requirements" "$VENV/requirements.txt"
  fi
  # Every time, because this is what generates the messages from proto/.
  "${install[@]}" --no-build-isolation --no-deps --editable "$ROOT/client/python"
}

# PyTorch comes from conda-forge, whose build for CPUs is a small share of the size of PyPI's.
prepare_examples() {
  local requirements=$ROOT/examples/requirements.txt
  if cmp --silent "$requirements" "$EXAMPLES_ENV/requirements.txt"; then return; fi
  if ! command -v micromamba >/dev/null; then
    echo "dev: no micromamba here, so the examples on real data go untested" >&2
    return
  fi
  say "Making $EXAMPLES_ENV"
  rm -rf "$EXAMPLES_ENV"
  micromamba create --yes --quiet --no-pyc --prefix "$EXAMPLES_ENV" --override-channels \
    --channel conda-forge python=3.12 pip 'pytorch=2.13=cpu_generic*'
  "$EXAMPLES_ENV/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
    --root-user-action ignore --requirement "$requirements" \
    "$(grep '^pytest==' "$ROOT/scripts/requirements.txt")"
  local model
  for model in distilbert/distilgpt2 sentence-transformers/all-MiniLM-L6-v2; do
    "$EXAMPLES_ENV/bin/hf" download --quiet "$model" model.safetensors >/dev/null
  done
  cp "$requirements" "$EXAMPLES_ENV/requirements.txt"
}

install_peers() {
  install_packages python3-venv
  say "Installing ${PEERS[*]} in $PEERS_VENV"
  python3 -m venv "$PEERS_VENV"
  "$PEERS_VENV/bin/pip" install --disable-pip-version-check "${PEERS[@]}"
}
