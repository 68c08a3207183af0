# Real NVRTC, and no GPU.
warpfold_test(cuda_compile_test SOURCES compile_test.cc LIBRARIES warpfold_cuda warpfold_engine)
set_tests_properties(
  cuda_compile_test PROPERTIES ENVIRONMENT_MODIFICATION
                               "LD_LIBRARY_PATH=path_list_append:${CUDAToolkit_LIBRARY_DIR}")
