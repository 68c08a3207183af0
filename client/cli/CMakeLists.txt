find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_subdirectory(files)

# All of the program that needs no server.
add_library(
  warpfold_cli_core STATIC
  bench/bench.cc
  bench/load.cc
  inputs/array_source.cc
  inputs/inputs.cc
  inputs/literal.cc
  inputs/view.cc
  models/diff.cc
  models/inspect.cc
  models/model.cc
  models/shard_index.cc
  models/sweep.cc
  models/upload.cc
  output/array_text.cc
  output/json_output.cc
  output/model_text.cc
  output/progress_line.cc
  output/table.cc
  output/text_output.cc
  request/destinations.cc
  request/flag_values.cc
  request/grouping.cc
  request/quantiles.cc
  request/request.cc
  request/rounding.cc)
target_link_libraries(
  warpfold_cli_core
  PUBLIC warpfold_cli_files warpfold_client absl::cord
  PRIVATE nlohmann_json::nlohmann_json)

add_executable(warpfold_cli command_line.cc commands.cc main.cc model_commands.cc)
set_target_properties(warpfold_cli PROPERTIES OUTPUT_NAME warpfold)
target_compile_definitions(warpfold_cli PRIVATE WARPFOLD_VERSION="${PROJECT_VERSION}")
target_link_libraries(warpfold_cli PRIVATE warpfold_cli_core CLI11::CLI11)
