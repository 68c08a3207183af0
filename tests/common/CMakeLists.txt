warpfold_test(common_test SOURCES common_test.cc LIBRARIES warpfold_common)
