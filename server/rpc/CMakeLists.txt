find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)

add_library(
  warpfold_rpc SHARED
  acceptor.cc access.cc address.cc call.cc credentials.cc gate.cc guards.cc handlers.cc health.cc
  listener.cc log.cc precompile.cc process.cc report.cc rpc_server.cc service.cc socket.cc
  text_file.cc thread_pool.cc tokens.cc wire.cc)
warpfold_generate(warpfold_rpc health.proto)
target_link_libraries(
  warpfold_rpc
  PUBLIC warpfold_common
  PRIVATE warpfold_engine warpfold_metrics warpfold_proto gRPC::grpc++_reflection
          nlohmann_json::nlohmann_json OpenSSL::SSL absl::synchronization absl::time)
