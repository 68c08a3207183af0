# The simulator's NVRTC passes on the real one's report and PTX, so one compilation serves both to
# examine a kernel and to run it.
warpfold_test(cuda_kernel_test SOURCES kernel_test.cc
              LIBRARIES cuda_sim_driver warpfold_cuda warpfold_engine warpfold_suite)
target_include_directories(cuda_kernel_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
add_dependencies(cuda_kernel_test cuda_sim)

warpfold_test(cuda_fault_test SOURCES fault_test.cc LIBRARIES warpfold_cuda warpfold_engine)
add_dependencies(cuda_fault_test cuda_sim)

warpfold_test(cuda_waits_test SOURCES waits_test.cc
              LIBRARIES cuda_sim_driver warpfold_cuda warpfold_engine)
target_include_directories(cuda_waits_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
add_dependencies(cuda_waits_test cuda_sim)

add_executable(warpfold-sweep ../bench/sweep.cc)
target_link_libraries(warpfold-sweep PRIVATE warpfold_answer_key warpfold_cuda warpfold_engine
                                             absl::flags absl::flags_parse absl::str_format)
add_test(NAME sweep_test COMMAND warpfold-sweep --bytes=262144 --cases=sum/whole
                                 --entries=bytes_in_flight,split_waves)
set_tests_properties(sweep_test PROPERTIES PASS_REGULAR_EXPRESSION
                     "figures mean nothing.*bytes_in_flight = 128: in 1 of the cases.*int split_waves = .*};")

set_tests_properties(cuda_fault_test cuda_kernel_test cuda_waits_test sweep_test
                     PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/sim)
