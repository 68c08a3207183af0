# Two targets: `cuda` (the default) and `cpu`. See docs/deployment.md.

FROM ubuntu:24.04 AS build-cpu
SHELL ["/bin/bash", "-c"]
WORKDIR /src
COPY scripts/packages.sh scripts/
# Ubuntu withdraws a package's version when it updates it, so a pinned one would soon fail.
# hadolint ignore=DL3008,SC1091
RUN source scripts/packages.sh \
 && apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      "${PRODUCT_PACKAGES[@]}" "${DEB_PACKAGES[@]}" \
 && rm -rf /var/lib/apt/lists/*
COPY . .
RUN cmake -S . -B build -G Ninja -DWARPFOLD_TESTS=OFF -DWARPFOLD_CUDA=OFF \
 && cmake --build build \
 && cpack --config build/CPackConfig.cmake -B /package

FROM nvidia/cuda:13.0.2-devel-ubuntu24.04 AS toolkit

# The CUDA device is a few more files. A toolkit that is not found must fail the build.
FROM build-cpu AS build-cuda
RUN --mount=type=bind,from=toolkit,source=/usr/local/cuda-13.0,target=/usr/local/cuda \
    cmake -S . -B build -DWARPFOLD_CUDA=ON -DCMAKE_REQUIRE_FIND_PACKAGE_CUDAToolkit=ON \
 && cmake --build build \
 && cpack --config build/CPackConfig.cmake -B /package

FROM ubuntu:24.04 AS cpu
RUN --mount=type=bind,from=build-cpu,source=/package,target=/package \
    apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends /package/*.deb \
 && rm -rf /var/lib/apt/lists/*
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
# The base image lacks NVRTC, which in turn opens its builtins by name.
RUN --mount=type=bind,from=toolkit,source=/usr/local/cuda-13.0,target=/toolkit \
    cp --dereference /toolkit/lib64/libnvrtc.so.13 /toolkit/lib64/libnvrtc-builtins.so.13.0 /usr/local/lib \
 && ldconfig
RUN --mount=type=bind,from=build-cuda,source=/package,target=/package \
    apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends /package/*.deb \
 && rm -rf /var/lib/apt/lists/*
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
