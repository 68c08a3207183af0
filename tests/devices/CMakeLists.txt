# Apart from the tests, so that the loops that make and check data are optimised.
add_library(device_fixture STATIC fixture.cc random.cc random_expression.cc random_request.cc
                                  request.cc routes.cc)
target_link_libraries(device_fixture PUBLIC warpfold_reference warpfold_engine warpfold_metrics
                                            warpfold_cpu)
if(WARPFOLD_HAVE_CUDA)
  target_link_libraries(device_fixture PUBLIC warpfold_cuda)
endif()

find_package(TBB REQUIRED)
warpfold_test(
  device_test UNREGISTERED
  SOURCES agreement_test.cc edge_cases_test.cc operations_test.cc options_test.cc programs_test.cc
  LIBRARIES device_fixture fold_interpreter TBB::tbb)

add_test(NAME device_test_cpu COMMAND device_test --gtest_brief=1)
set_tests_properties(device_test_cpu PROPERTIES ENVIRONMENT WARPFOLD_TEST_DEVICE=cpu)
if(WARPFOLD_HAVE_CUDA)
  add_test(NAME device_test_simulator COMMAND device_test --gtest_brief=1)
  set_tests_properties(
    device_test_simulator
    PROPERTIES ENVIRONMENT "WARPFOLD_TEST_DEVICE=cuda;LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/sim")
endif()
