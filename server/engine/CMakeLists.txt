add_library(
  warpfold_engine SHARED
  accumulator.cc
  array.cc
  description.cc
  destination.cc
  engine.cc
  explain.cc
  intake.cc
  operand.cc
  recipe.cc
  reduction.cc
  regions.cc
  request.cc
  results.cc
  runner.cc
  slabs.cc
  sources.cc
  state_format.cc
  station.cc
  store.cc
  tensors.cc
  window.cc
  writes.cc)
target_link_libraries(warpfold_engine PUBLIC warpfold_device)
