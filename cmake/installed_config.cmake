# What find_package(warpfold) reads. It defines the target warpfold::client.

include(CMakeFindDependencyMacro)
find_dependency(absl CONFIG)
if(NOT TARGET protobuf::libprotobuf)
  # Debian ships no CMake package for protobuf, and newer releases work only through theirs.
  find_package(Protobuf CONFIG QUIET)
  if(NOT Protobuf_FOUND)
    find_dependency(Protobuf MODULE)
  endif()
endif()
find_dependency(gRPC CONFIG)

include(${CMAKE_CURRENT_LIST_DIR}/warpfold-targets.cmake)
