find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)

add_library(
  warpfold_rpc SHARED
  admission/call_gate.cc admission/guards.cc admission/report.cc admission/thread_pool.cc
  auth/access.cc auth/credentials.cc auth/pem.cc auth/reloader.cc auth/token_line.cc auth/tokens.cc
  net/acceptor.cc net/address.cc net/health.cc
  net/listener.cc net/process.cc net/socket.cc precompile.cc rpc_server.cc service/handlers.cc
  service/mapping_call.cc service/server_call.cc service/service.cc service/wire.cc text_file.cc)
warpfold_generate(warpfold_rpc net/health.proto)
target_link_libraries(
  warpfold_rpc
  PUBLIC warpfold_engine warpfold_log
  PRIVATE warpfold_metrics warpfold_proto CLI11::CLI11 gRPC::grpc++_reflection
          nlohmann_json::nlohmann_json OpenSSL::SSL absl::synchronization)

if(gRPC_VERSION VERSION_LESS 1.52)
  target_sources(warpfold_rpc PRIVATE net/grpc_adapter_1_51.cc)
elseif(gRPC_VERSION VERSION_GREATER_EQUAL 1.83)
  target_sources(warpfold_rpc PRIVATE net/grpc_adapter_current.cc)
  target_link_libraries(warpfold_rpc PRIVATE absl::log_globals absl::log_initialize
                                             absl::log_sink_registry)
else()
  message(FATAL_ERROR "The server needs gRPC 1.51, or 1.83 or later. This is ${gRPC_VERSION}.")
endif()
