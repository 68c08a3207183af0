add_library(warpfold_server_process STATIC server_process.cc)
target_link_libraries(warpfold_server_process PUBLIC warpfold_common absl::function_ref
                      PRIVATE absl::cleanup)

find_package(nlohmann_json REQUIRED)
warpfold_test(
  e2e_test
  SOURCES calls_test.cc connections_test.cc data_test.cc faults_test.cc lifecycle_test.cc
          memory_test.cc reload_test.cc security_test.cc stubs_test.cc
  LIBRARIES warpfold_client warpfold_proto warpfold_server_process nlohmann_json::nlohmann_json)
target_compile_definitions(e2e_test PRIVATE SERVER_HAS_CUDA=$<BOOL:${WARPFOLD_HAVE_CUDA}>
                                            SERVER_IS_SANITIZED=$<BOOL:${WARPFOLD_SANITIZER}>)
add_dependencies(e2e_test warpfold-server)
if(WARPFOLD_HAVE_CUDA)
  add_dependencies(e2e_test cuda_sim)
endif()

# Tests that need no compiling, in the environment that ./dev test makes.
set(python ${CMAKE_BINARY_DIR}/tools/python/bin/python)
function(e2e_python_test name)
  add_test(NAME ${name}_test COMMAND ${python} -m pytest test_${name}.py
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/python)
  set_tests_properties(${name}_test PROPERTIES TIMEOUT 600
                                               ENVIRONMENT WARPFOLD_TEST_BUILD=${CMAKE_BINARY_DIR})
endfunction()
if(EXISTS ${python})
  e2e_python_test(namespaces)
  # Python cannot load a sanitized simulator.
  if(WARPFOLD_HAVE_CUDA AND NOT WARPFOLD_SANITIZER)
    e2e_python_test(gpu_regions)
  endif()
endif()
