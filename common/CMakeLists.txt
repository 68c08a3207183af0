add_library(warpfold_common STATIC dtype.cc element.cc layout.cc reason.cc spec.cc text.cc)
set_target_properties(warpfold_common PROPERTIES EXPORT_NAME common)
target_include_directories(warpfold_common PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_compile_features(warpfold_common PUBLIC cxx_std_20)
target_link_libraries(warpfold_common PUBLIC absl::cord absl::status absl::statusor
                                             absl::strings absl::str_format)
