# Each layer is a shared library that depends only on layers before it. LLVM is linked into one of
# them, once, however many programs use it.
add_subdirectory(metrics)
add_subdirectory(fold)
add_subdirectory(plan)
add_subdirectory(device)
add_subdirectory(cpu)
if(WARPFOLD_HAVE_CUDA)
  add_subdirectory(cuda)
endif()
add_subdirectory(engine)
