set(tools ${CMAKE_BINARY_DIR}/tools)
if(NOT EXISTS ${tools}/python/bin/python)
  message(STATUS "Leaving out the deployment's tests: ./dev test makes their environment")
  return()
endif()

add_test(NAME deploy_test COMMAND ${tools}/python/bin/python -m pytest --quiet -p no:cacheprovider
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(
  deploy_test
  PROPERTIES TIMEOUT 600 ENVIRONMENT_MODIFICATION
             "PATH=path_list_prepend:${tools}/prometheus;PATH=path_list_prepend:${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
