# LLVM's package matches only the very version asked for, so the range is checked here.
find_package(LLVM REQUIRED CONFIG HINTS /usr/lib/llvm-19)
if(LLVM_VERSION_MAJOR LESS 19)
  message(FATAL_ERROR "LLVM 19 or later is needed, but ${LLVM_DIR} has ${LLVM_PACKAGE_VERSION}")
endif()
find_package(TBB REQUIRED)
llvm_map_components_to_libnames(llvm_libraries orcjit nativecodegen)

add_library(
  warpfold_cpu SHARED
  chooser.cc codegen/codegen.cc codegen/elementary.cc codegen/jit.cc codegen/key_steps.cc
  codegen/pair_steps.cc codegen/run_step.cc codegen/table_steps.cc codegen/tile_order.cc
  codegen/vector_emitter.cc
  cpu_compiler.cc cpu_device.cc drivers/bins.cc drivers/driver.cc drivers/finisher.cc
  drivers/histogram.cc drivers/scatter_driver.cc drivers/selection.cc drivers/sketcher.cc
  drivers/strip_folder.cc drivers/table_driver.cc drivers/weighted_histogram.cc host_memory.cc
  pairs/layout.cc pairs/pair_driver.cc schedule.cc selection/key_reader.cc selection/passes.cc
  selection/quantile_driver.cc selection/search.cc selection/select.cc)
target_include_directories(warpfold_cpu SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(warpfold_cpu PUBLIC warpfold_device
                      PRIVATE ${llvm_libraries} TBB::tbb ${CMAKE_DL_LIBS})
# LLVM stays private to this library, and only the parts that it uses come along.
target_link_options(warpfold_cpu PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections
                    LINKER:--as-needed)
