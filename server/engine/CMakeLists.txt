find_package(PkgConfig REQUIRED)
pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3>=3.37)

add_library(
  warpfold_engine SHARED
  disk/backup.cc disk/catalogue.cc disk/database.cc disk/file.cc disk/file_writer.cc
  disk/state_folder.cc disk/tensor_files.cc disk/tensor_writer.cc persistence/change_writer.cc
  persistence/compaction.cc persistence/entries.cc persistence/loader.cc persistence/persister.cc
  engine.cc execution/batch.cc execution/operands.cc execution/reducer.cc execution/results.cc
  execution/section_runner.cc execution/tile_runner.cc planning/block_cut.cc planning/explain.cc
  planning/merged_axes.cc planning/nesting.cc planning/request_plan.cc planning/sketch_steps.cc
  planning/state_steps.cc planning/step_planner.cc planning/take.cc planning/tiling.cc
  planning/validation.cc planning/weight_checks.cc regions/gpu_regions.cc regions/region.cc
  regions/regions.cc regions/registered_pages.cc resources/budget.cc resources/device_health.cc
  resources/device_tensor.cc resources/dispatcher.cc resources/host_budgets.cc
  resources/managed_device.cc resources/quota.cc
  resources/turn_queue.cc resources/watchdog.cc sketch/bucket_list.cc
  sketch/sketch.cc sketch/sketches.cc state/checksum.cc state/open_state.cc state/packing.cc
  state/provenance.cc state/state_format.cc store/destination.cc store/namespaces.cc
  store/operand.cc
  store/store.cc store/tensor_calls.cc store/transaction.cc
  store/view_reader.cc streaming/receiver.cc streaming/stream_splitter.cc)
target_link_libraries(warpfold_engine PUBLIC warpfold_device
                      PRIVATE warpfold_log warpfold_proto PkgConfig::ISAL PkgConfig::SQLITE)
