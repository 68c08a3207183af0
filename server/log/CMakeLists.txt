find_package(nlohmann_json REQUIRED)

add_library(warpfold_log SHARED log.cc)
target_link_libraries(warpfold_log PUBLIC warpfold_common
                      PRIVATE nlohmann_json::nlohmann_json absl::time)
