warpfold_test(disk_faults_test SOURCES faults_test.cc simulated_disk.cc
              LIBRARIES warpfold_engine warpfold_cpu warpfold_log)
# So that the engine's and SQLite's calls find the simulated disk's functions.
set_target_properties(disk_faults_test PROPERTIES ENABLE_EXPORTS ON)

set(python ${CMAKE_BINARY_DIR}/tools/python/bin/python)
if(NOT EXISTS ${python})
  message(STATUS "Leaving out the tests of --state-dir: ./dev test makes their environment")
  return()
endif()

add_test(NAME persistence_test COMMAND ${python} -m pytest
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(persistence_test PROPERTIES TIMEOUT 600 ENVIRONMENT_MODIFICATION
                                                 PATH=path_list_prepend:${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
