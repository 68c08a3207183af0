find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_subdirectory(files)

# All of the program that needs no server.
add_library(
  warpfold_cli_core STATIC
  array_source.cc
  array_text.cc
  bench.cc
  destinations.cc
  flag_values.cc
  grouping.cc
  inputs.cc
  json_output.cc
  literal.cc
  load.cc
  progress_line.cc
  quantiles.cc
  request.cc
  text_output.cc
  view.cc)
target_link_libraries(
  warpfold_cli_core
  PUBLIC warpfold_cli_files warpfold_client absl::cord
  PRIVATE nlohmann_json::nlohmann_json)

add_executable(warpfold_cli commands.cc main.cc)
set_target_properties(warpfold_cli PROPERTIES OUTPUT_NAME warpfold)
target_compile_definitions(warpfold_cli PRIVATE WARPFOLD_VERSION="${PROJECT_VERSION}")
target_link_libraries(warpfold_cli PRIVATE warpfold_cli_core CLI11::CLI11)
