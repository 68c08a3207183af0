# Sets WARPFOLD_HAVE_CUDA, and says which devices will be built.

if(WARPFOLD_CUDA)
  # For a project that requires 3.25, CMake 3.25.1 expects nvToolsExt, which CUDA 13 no longer has.
  set(required_cmake ${CMAKE_MINIMUM_REQUIRED_VERSION})
  set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
  # Before 12.1, a kernel has only 4 KiB of parameters: too few for the largest folds.
  find_package(CUDAToolkit 12.1 QUIET)
  set(CMAKE_MINIMUM_REQUIRED_VERSION ${required_cmake})
endif()
if(WARPFOLD_CUDA AND CUDAToolkit_FOUND)
  set(WARPFOLD_HAVE_CUDA ON)
  message(STATUS "CUDA Toolkit ${CUDAToolkit_VERSION}: building the CPU and CUDA devices")
else()
  set(WARPFOLD_HAVE_CUDA OFF)
  message(STATUS "No CUDA Toolkit 12.1 or later in use: building the CPU device only")
endif()
