find_package(benchmark REQUIRED)
find_package(TBB REQUIRED)

add_library(warpfold_suite STATIC suite.cc)
target_link_libraries(warpfold_suite PUBLIC warpfold_common)

add_executable(warpfold-bench bench.cc plain_read.cc)
target_link_libraries(warpfold-bench PRIVATE warpfold_engine warpfold_cpu benchmark::benchmark
                      TBB::tbb $<TARGET_NAME_IF_EXISTS:warpfold_cuda>)

add_executable(warpfold-bench-transfer empty_server.cc transfer.cc)
target_link_libraries(warpfold-bench-transfer PRIVATE warpfold_client warpfold_proto
                      warpfold_server_process)
add_dependencies(warpfold-bench-transfer warpfold-server)
