add_library(warpfold_server_process STATIC server_process.cc)
target_link_libraries(warpfold_server_process PUBLIC warpfold_common absl::function_ref
                      PRIVATE absl::cleanup)
