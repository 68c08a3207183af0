# Runs one warpfold-server in the background, for ./dev demo and gpu-check.

SERVER_PID=
SERVER_ADDRESS=
METRICS_ADDRESS=

# start_server PROGRAM LOG [FLAG...] listens on free loopback ports, and sets the variables above.
# If the server is not ready within 30 seconds, shows its log and fails.
start_server() {
  local program=$1 log=$2 deadline=$((SECONDS + 30))
  : >"$log"
  "$program" --listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0 --log-level info "${@:3}" \
    >>"$log" 2>&1 &
  SERVER_PID=$!
  while ((SECONDS < deadline)) && kill -0 "$SERVER_PID" 2>/dev/null; do
    SERVER_ADDRESS=$(sed -n 's/.* listening on //p' "$log")
    if [[ -n $SERVER_ADDRESS ]]; then
      METRICS_ADDRESS=$(sed -n 's|.* metrics on http://\(.*\)/metrics|\1|p' "$log")
      return 0
    fi
    sleep 0.1
  done
  stop_server || true
  cat "$log" >&2
  return 1
}

# Returns the server's exit status. One that ignores SIGTERM for 10 seconds is killed.
stop_server() {
  local pid=$SERVER_PID deadline=$((SECONDS + 10))
  [[ -n $pid ]] || return 0
  SERVER_PID=
  kill -TERM "$pid" 2>/dev/null || true
  while kill -0 "$pid" 2>/dev/null; do
    ((SECONDS < deadline)) || kill -KILL "$pid"
    sleep 0.1
  done
  wait "$pid"
}

# Prints the HTTP response from /metrics. Bash is the client, since a host may lack curl.
fetch_metrics() {
  {
    printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3
    timeout 5 cat <&3
  } 3<>"/dev/tcp/${METRICS_ADDRESS%:*}/${METRICS_ADDRESS##*:}"
}
