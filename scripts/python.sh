# The virtual environment in which the Python client is tested and linted.

readonly VENV=$BUILD/tools/python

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
