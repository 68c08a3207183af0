add_library(warpfold_device SHARED compile_queue.cc device.cc kernel_cache.cc)
target_link_libraries(warpfold_device PUBLIC warpfold_fold warpfold_metrics warpfold_plan
                                             Threads::Threads)
