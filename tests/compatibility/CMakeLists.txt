# An outside project cannot link an instrumented client, and the other suites run the same code.
if(WARPFOLD_SANITIZER)
  return()
endif()

set(python ${CMAKE_BINARY_DIR}/tools/python/bin/python)
if(NOT EXISTS ${python})
  message(STATUS "Leaving out the compatibility tests: ./dev test makes their environment")
  return()
endif()

add_test(NAME compatibility_test COMMAND ${python} -m pytest
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
# The tests start many interpreters, and without cached bytecode each takes seconds.
set(environment PATH=path_list_prepend:${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
                CXX=set:${CMAKE_CXX_COMPILER} PYTHONDONTWRITEBYTECODE=unset:)
set_tests_properties(compatibility_test PROPERTIES TIMEOUT 1200 ENVIRONMENT_MODIFICATION
                                                   "${environment}")
