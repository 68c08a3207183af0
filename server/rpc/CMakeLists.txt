find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)

add_library(
  warpfold_rpc SHARED
  admission/call_gate.cc admission/guards.cc admission/report.cc admission/thread_pool.cc
  auth/access.cc auth/credentials.cc auth/tokens.cc net/acceptor.cc net/address.cc net/health.cc
  net/listener.cc net/process.cc net/socket.cc precompile.cc rpc_server.cc service/handlers.cc
  service/server_call.cc service/service.cc service/wire.cc text_file.cc)
warpfold_generate(warpfold_rpc net/health.proto)
target_link_libraries(
  warpfold_rpc
  PUBLIC warpfold_engine warpfold_log
  PRIVATE warpfold_metrics warpfold_proto gRPC::grpc++_reflection
          nlohmann_json::nlohmann_json OpenSSL::SSL absl::synchronization)
