cmake_minimum_required(VERSION 3.25)
project(warpfold VERSION 0.1.0 LANGUAGES C CXX)

option(WARPFOLD_CUDA "Build the CUDA device when the CUDA Toolkit is installed" ON)
option(WARPFOLD_TESTS "Build the tests and benchmarks" ON)
option(WARPFOLD_FUZZ "Instrument everything for libFuzzer, ASan and UBSan (Clang only)" OFF)
option(WARPFOLD_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/settings.cmake)

find_package(absl REQUIRED)
find_package(Threads REQUIRED)
if(WARPFOLD_CUDA)
  # Before 12.1, a kernel has only 4 KiB of parameters: too few for the largest folds.
  find_package(CUDAToolkit 12.1 QUIET)
endif()
if(WARPFOLD_CUDA AND CUDAToolkit_FOUND)
  set(WARPFOLD_HAVE_CUDA ON)
  message(STATUS "CUDA Toolkit ${CUDAToolkit_VERSION}: building the CPU and CUDA devices")
else()
  set(WARPFOLD_HAVE_CUDA OFF)
  message(STATUS "No CUDA Toolkit 12.1 or later in use: building the CPU device only")
endif()

add_subdirectory(common)
add_subdirectory(proto)
add_subdirectory(client)
add_subdirectory(server)

if(WARPFOLD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
