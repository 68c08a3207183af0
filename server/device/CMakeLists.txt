add_library(warpfold_device SHARED device.cc kernel_cache.cc worker_pool.cc)
target_link_libraries(warpfold_device PUBLIC warpfold_fold warpfold_metrics warpfold_plan
                                             Threads::Threads)
