# Two targets: `cuda` (the default) and `cpu`. See docs/deployment.md.
# In both, /var/lib/warpfold is there so that a new volume takes its owner.

FROM mambaorg/micromamba:2.9.0 AS micromamba

FROM ubuntu:24.04 AS build
WORKDIR /src
# Ubuntu withdraws a package's version when it updates it, so a pinned one would soon fail.
# hadolint ignore=DL3008
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      ca-certificates python3 \
 && rm -rf /var/lib/apt/lists/*
COPY --from=micromamba /bin/micromamba /usr/local/bin/
# A layer of its own, so that a change to the sources does not fetch the packages again.
COPY scripts/release scripts/release/
RUN python3 scripts/release/packages.py
COPY . .
RUN ./dev release

FROM ubuntu:24.04 AS cpu
RUN --mount=type=bind,from=build,source=/src/build,target=/build \
    mkdir /opt/warpfold \
 && tar --extract --file /build/warpfold-*.tar.gz --directory /opt/warpfold --strip-components=1 \
      --exclude='*nvrtc*' \
 && ln --symbolic /opt/warpfold/bin/* /usr/bin \
 && ln --symbolic /opt/warpfold/include/* /usr/include \
 && install --directory --owner=10001 --group=10001 --mode=700 /var/lib/warpfold
ENV WARPFOLD_DEVICE=cpu \
    WARPFOLD_LISTEN=0.0.0.0:50051 \
    WARPFOLD_HEALTH_LISTEN=127.0.0.1:50052 \
    WARPFOLD_METRICS_LISTEN=0.0.0.0:9464 \
    WARPFOLD_ALLOW_REMOTE_MONITORING=true
USER 10001:10001
EXPOSE 50051 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m \
  CMD ["warpfold", "--server", "127.0.0.1:50052", "--timeout", "3", "health"]
ENTRYPOINT ["warpfold-server"]

FROM nvidia/cuda:13.0.2-base-ubuntu24.04 AS cuda
RUN --mount=type=bind,from=build,source=/src/build,target=/build \
    mkdir /opt/warpfold \
 && tar --extract --file /build/warpfold-*.tar.gz --directory /opt/warpfold --strip-components=1 \
 && ln --symbolic /opt/warpfold/bin/* /usr/bin \
 && ln --symbolic /opt/warpfold/include/* /usr/include \
 && install --directory --owner=10001 --group=10001 --mode=700 /var/lib/warpfold
# Not `auto`: a container that was given no GPU should fail, and say so.
ENV WARPFOLD_DEVICE=cuda \
    WARPFOLD_LISTEN=0.0.0.0:50051 \
    WARPFOLD_HEALTH_LISTEN=127.0.0.1:50052 \
    WARPFOLD_METRICS_LISTEN=0.0.0.0:9464 \
    WARPFOLD_ALLOW_REMOTE_MONITORING=true
USER 10001:10001
EXPOSE 50051 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m \
  CMD ["warpfold", "--server", "127.0.0.1:50052", "--timeout", "3", "health"]
ENTRYPOINT ["warpfold-server"]
