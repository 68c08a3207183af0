add_library(warpfold_plan SHARED plan.cc)
target_link_libraries(warpfold_plan PUBLIC warpfold_common)
