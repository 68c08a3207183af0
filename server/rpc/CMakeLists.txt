find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)

add_library(warpfold_rpc SHARED call.cc handlers.cc precompile.cc rpc_server.cc service.cc
                                thread_pool.cc wire.cc)
warpfold_generate(warpfold_rpc health.proto)
target_link_libraries(
  warpfold_rpc
  PUBLIC warpfold_common
  PRIVATE warpfold_engine warpfold_metrics warpfold_proto gRPC::grpc++_reflection
          nlohmann_json::nlohmann_json spdlog::spdlog absl::synchronization)
