add_library(
  warpfold_fold SHARED
  catalogue/accumulators.cc catalogue/binned_sums.cc catalogue/catalogue.cc catalogue/deviation.cc
  catalogue/moments.cc catalogue/quantiles.cc catalogue/scaled.cc catalogue/state.cc
  catalogue/sums.cc catalogue/table.cc catalogue/weighted_counts.cc f32_tile.cc fold.cc
  fused_reductions.cc fusion.cc graph/evaluate.cc graph/graph.cc graph/sorting.cc
  graph/usual_path.cc language/checker.cc language/functions.cc language/operators.cc
  language/syntax.cc language/value.cc pair_fold.cc part.cc sample.cc selection_fold.cc
  sketch/buckets.cc sketch/sketch_spec.cc tile.cc upgrade.cc warnings.cc)
target_link_libraries(warpfold_fold PUBLIC warpfold_common PRIVATE absl::hash)
