warpfold_test(
  cli_test
  SOURCES argument_test.cc fold_file_test.cc load_test.cc output_test.cc reader_test.cc writer_test.cc
  LIBRARIES warpfold_cli_core)

# The distribution's interpreter is the one that sees its python3-numpy package.
find_program(WARPFOLD_TEST_PYTHON python3 HINTS /usr/bin REQUIRED)
add_test(NAME cli_e2e_test COMMAND ${WARPFOLD_TEST_PYTHON} -B -m unittest discover --pattern *_test.py
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/e2e)
set_property(TEST cli_e2e_test PROPERTY ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/client
                                        WARPFOLD_TEST_SANITIZER=${WARPFOLD_SANITIZER}
                                        WARPFOLD_TEST_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
