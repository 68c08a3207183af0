# TSan sees no synchronisation inside LLVM, oneTBB or gRPC, so this program links none of them.
warpfold_test(concurrency_test
  SOURCES concurrency_test.cc fake_device.cc ${PROJECT_SOURCE_DIR}/server/rpc/admission/thread_pool.cc
  LIBRARIES fold_interpreter warpfold_engine $<TARGET_NAME_IF_EXISTS:warpfold_cuda>)
if(WARPFOLD_HAVE_CUDA)
  target_include_directories(concurrency_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  add_dependencies(concurrency_test cuda_sim_driver)
  set_tests_properties(concurrency_test PROPERTIES
                       ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/sim)
endif()
