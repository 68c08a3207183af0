# Sets WARPFOLD_HAVE_CUDA, and says which devices will be built.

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
