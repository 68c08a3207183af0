add_library(fold_interpreter STATIC interpreter.cc)
target_link_libraries(fold_interpreter PUBLIC warpfold_fold)

warpfold_test(
  fold_test
  SOURCES expression_test.cc f32_tile_test.cc fusion_cache_test.cc fusion_test.cc revisions_test.cc
          sorting_test.cc warnings_test.cc
  LIBRARIES fold_interpreter)
set_source_files_properties(
  revisions_test.cc PROPERTIES COMPILE_DEFINITIONS WARPFOLD_REVISIONS="${CMAKE_CURRENT_SOURCE_DIR}/revisions")
