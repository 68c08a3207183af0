# Without a GPU: docker compose -f compose.yaml -f deploy/compose.cpu.yaml up
services:
  warpfold:
    image: warpfold:cpu
    build:
      target: cpu
    deploy: !reset null
