# Virtual environments: one to test and lint the Python client in, one for the benchmark's peers.

readonly VENV=$BUILD/tools/python
readonly PEERS_VENV=$BUILD/tools/peers
readonly PEERS=(numpy==2.4.6 torch==2.16.0 jax==0.10.2)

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

install_peers() {
  install_packages python3-venv
  say "Installing ${PEERS[*]} in $PEERS_VENV"
  python3 -m venv "$PEERS_VENV"
  "$PEERS_VENV/bin/pip" install --disable-pip-version-check "${PEERS[@]}"
}
