add_library(
  warpfold_client STATIC
  client.cc
  gpu_memory.cc
  internal/batch.cc
  internal/callback_thread.cc
  internal/calls.cc
  internal/credentials.cc
  internal/features.cc
  internal/gather.cc
  internal/gpu_allocation.cc
  internal/gpu_mapping.cc
  internal/refusals.cc
  internal/routing.cc
  internal/running_history.cc
  internal/sizes.cc
  internal/transport.cc
  internal/upload.cc
  quantiles.cc
  resident.cc
  running.cc
  search.cc
  shared_memory.cc)
add_library(warpfold::client ALIAS warpfold_client)
set_target_properties(warpfold_client PROPERTIES EXPORT_NAME client)
# For <warpfold/client.h> and the like, which forward to the headers in this folder.
target_include_directories(warpfold_client
                           PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(warpfold_client PUBLIC warpfold_common absl::any_invocable
                      PRIVATE warpfold_proto absl::cleanup absl::cord ${CMAKE_DL_LIBS})
