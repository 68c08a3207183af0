warpfold_test(
  cli_test
  SOURCES argument_test.cc fold_file_test.cc output_test.cc reader_test.cc writer_test.cc
  LIBRARIES warpfold_cli_core)
