add_library(warpfold_fold SHARED accumulators.cc catalogue.cc checker.cc evaluate.cc fold.cc
            functions.cc fusion.cc graph.cc operators.cc state.cc syntax.cc table.cc value.cc)
target_link_libraries(warpfold_fold PUBLIC warpfold_common PRIVATE absl::hash)
