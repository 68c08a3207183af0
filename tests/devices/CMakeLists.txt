# Apart from the tests, so that the loops that make and check data are optimised.
add_library(device_fixture STATIC data_fixture.cc fixture.cc random.cc random_expression.cc random_request.cc
                                  request.cc roads.cc routes.cc)
target_link_libraries(device_fixture PUBLIC warpfold_reference warpfold_engine warpfold_metrics
                                            warpfold_cpu)
if(WARPFOLD_HAVE_CUDA)
  target_link_libraries(device_fixture PUBLIC warpfold_cuda)
endif()

find_package(TBB REQUIRED)
warpfold_test(
  device_test UNREGISTERED
  SOURCES agreement_test.cc edge_cases_test.cc group_by_test.cc groups_test.cc operations_test.cc
          options_test.cc programs_test.cc quantiles_test.cc ranges_test.cc reproducible_test.cc
          resident_test.cc shared_blocks_test.cc shared_memory_test.cc shared_pass_test.cc
          sketches_test.cc smoke_test.cc states_test.cc statistics_test.cc stored_states_test.cc
          large_inputs_test.cc nested_test.cc pairs_test.cc selection_fold_test.cc
          streams_test.cc tables_test.cc
  LIBRARIES device_fixture fold_interpreter TBB::tbb rt) # rt has shm_open before glibc 2.34.

# The suites about where data lives run apart from the others, which shortens the longest test.
function(add_device_tests device environment)
  add_test(NAME device_test_${device} COMMAND device_test --gtest_brief=1 --gtest_filter=-Data*)
  add_test(NAME data_test_${device} COMMAND device_test --gtest_brief=1 --gtest_filter=Data*)
  set_tests_properties(device_test_${device} PROPERTIES ENVIRONMENT "${environment}" COST 1000)
  set_tests_properties(data_test_${device} PROPERTIES ENVIRONMENT
                                                      "${environment};WARPFOLD_SIM_DEVICES=2")
endfunction()

add_device_tests(cpu WARPFOLD_TEST_DEVICE=cpu)
if(WARPFOLD_HAVE_CUDA)
  add_device_tests(simulator "WARPFOLD_TEST_DEVICE=cuda;LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/sim")
endif()
