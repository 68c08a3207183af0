# `cpack` in the build folder makes one .deb of both components.

set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_VENDOR Warpfold)
set(CPACK_PACKAGE_DESCRIPTION
    "Warpfold reduces tensors on CUDA GPUs, and on the CPU where there is none.
This package has the server, the command line client and the C++ client.
A GPU also needs NVIDIA's driver and NVRTC, which are opened at run time.")
# Whatever the builder's umask is.
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_MAINTAINER "The Warpfold project")
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# Only a project that builds with the C++ client needs these. gRPC's CMake package names its plugin.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS
    "libabsl-dev, libgrpc++-dev, libprotobuf-dev, protobuf-compiler-grpc")

include(CPack)
