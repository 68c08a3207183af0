find_package(benchmark REQUIRED)
find_package(TBB REQUIRED)

add_executable(warpfold-bench bench.cc plain_read.cc)
target_link_libraries(warpfold-bench PRIVATE warpfold_engine warpfold_cpu benchmark::benchmark
                      TBB::tbb $<TARGET_NAME_IF_EXISTS:warpfold_cuda>)
