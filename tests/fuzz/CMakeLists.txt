# Without WARPFOLD_FUZZ the target is only compiled, so that it keeps building and is linted.
if(WARPFOLD_FUZZ)
  add_executable(expression_fuzzer expression_fuzzer.cc)
  target_link_options(expression_fuzzer PRIVATE -fsanitize=fuzzer)
else()
  add_library(expression_fuzzer OBJECT expression_fuzzer.cc)
endif()
target_link_libraries(expression_fuzzer PRIVATE fold_interpreter)
