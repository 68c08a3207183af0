find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(TBB REQUIRED)

add_library(warpfold_answer_key STATIC answer_key.cc cuts.cc data.cc)
target_link_libraries(warpfold_answer_key PUBLIC warpfold_suite PRIVATE absl::random_random TBB::tbb)

add_executable(warpfold-bench bench.cc chart.cc heats.cc json.cc peer.cc
               plain_read.cc probes.cc race.cc served.cc table.cc verdicts.cc)
target_link_libraries(
  warpfold-bench PRIVATE warpfold_client warpfold_server_process warpfold_answer_key
                         absl::str_format CLI11::CLI11 nlohmann_json::nlohmann_json TBB::tbb)
# Nothing in these is timed, and optimising their libraries' templates is slow.
set_property(SOURCE bench.cc chart.cc heats.cc json.cc table.cc verdicts.cc
             PROPERTY COMPILE_OPTIONS -O0)
add_dependencies(warpfold-bench warpfold-server)
configure_file(peers.py ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/warpfold-bench-peers.py COPYONLY)

# The distribution's interpreter is the one that sees its python3-numpy package.
find_program(WARPFOLD_TEST_PYTHON python3 HINTS /usr/bin REQUIRED)
set(bench_test ${WARPFOLD_TEST_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/bench_test.py
               ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_test(NAME bench_test_cpu COMMAND ${bench_test} Cpu)

if(WARPFOLD_HAVE_CUDA AND CUDAToolkit_NVCC_EXECUTABLE)
  # The object also holds PTX, so it runs on later GPUs, with this one's tuning.
  set(WARPFOLD_CUB_ARCH sm_90 CACHE STRING "The GPU that the benchmark's CUB peer is built for")
  add_custom_command(
    OUTPUT cub_calls.o
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 -O2 -arch=${WARPFOLD_CUB_ARCH} -Xcompiler=-fPIC
            -I${PROJECT_SOURCE_DIR} -c ${CMAKE_CURRENT_SOURCE_DIR}/cub_calls.cu -o cub_calls.o
    DEPENDS cub_calls.cu cub_calls.h
    VERBATIM)
  add_executable(warpfold-bench-cuda cuda_peer.cc cub_calls.o)
  target_link_libraries(warpfold-bench-cuda PRIVATE warpfold_cuda warpfold_suite CUDA::cudart_static)
  add_dependencies(warpfold-bench warpfold-bench-cuda cuda_sim)
  add_test(NAME bench_test_simulator COMMAND ${bench_test} Simulator)
endif()
