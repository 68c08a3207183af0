add_library(
  warpfold_client STATIC
  client.cc
  internal/batch.cc
  internal/calls.cc
  internal/credentials.cc
  internal/gather.cc
  internal/refusals.cc
  internal/routing.cc
  internal/sizes.cc
  internal/transport.cc
  internal/upload.cc
  quantiles.cc
  resident.cc
  shared_memory.cc)
add_library(warpfold::client ALIAS warpfold_client)
set_target_properties(warpfold_client PROPERTIES EXPORT_NAME client)
target_link_libraries(warpfold_client PUBLIC warpfold_common
                      PRIVATE warpfold_proto absl::cleanup absl::cord)
