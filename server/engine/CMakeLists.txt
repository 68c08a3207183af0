add_library(warpfold_engine SHARED engine.cc explain.cc request.cc)
target_link_libraries(warpfold_engine PUBLIC warpfold_device)
