warpfold_test(
  cli_test
  SOURCES argument_test.cc fold_file_test.cc load_test.cc output_test.cc reader_test.cc writer_test.cc
  LIBRARIES warpfold_cli_core)

# The distribution's interpreter is the one that sees its python3-numpy package.
find_program(WARPFOLD_TEST_PYTHON python3 HINTS /usr/bin REQUIRED)
add_test(NAME cli_e2e_test
         COMMAND ${WARPFOLD_TEST_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/cli_e2e_test.py
                 ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
