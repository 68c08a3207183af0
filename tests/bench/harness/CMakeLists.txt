find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(TBB REQUIRED)

add_executable(warpfold-bench answer_key.cc bench.cc chart.cc data.cc heats.cc json.cc peer.cc
               plain_read.cc probes.cc race.cc served.cc table.cc verdicts.cc)
target_link_libraries(
  warpfold-bench PRIVATE warpfold_client warpfold_server_process warpfold_suite absl::random_random
                         absl::str_format CLI11::CLI11 nlohmann_json::nlohmann_json TBB::tbb)
# Nothing in these is timed, and optimising their libraries' templates is slow.
set_property(SOURCE bench.cc chart.cc heats.cc json.cc table.cc verdicts.cc
             PROPERTY COMPILE_OPTIONS -O0)
add_dependencies(warpfold-bench warpfold-server)
configure_file(peers.py ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/warpfold-bench-peers.py COPYONLY)
