set(python ${CMAKE_BINARY_DIR}/tools/python/bin/python)
if(NOT EXISTS ${python})
  message(STATUS "Leaving out the Python client's tests: ./dev test makes their environment")
  return()
endif()

# python_test(NAME ARGUMENT...) runs pytest with those arguments.
function(python_test name)
  add_test(NAME ${name} COMMAND ${python} -m pytest --build=${CMAKE_BINARY_DIR} ${ARGN}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  # The tests start many interpreters, and without cached bytecode each takes seconds.
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT_MODIFICATION
                                          PYTHONDONTWRITEBYTECODE=unset:)
endfunction()

python_test(python_test . --ignore=test_simulator.py --ignore=test_gpu_tensors.py
            --ignore=test_real_data.py)
python_test(real_data_test test_real_data.py)
set_tests_properties(real_data_test PROPERTIES SKIP_REGULAR_EXPRESSION "[0-9]+ skipped")
if(WARPFOLD_HAVE_CUDA)
  python_test(python_cuda_sim_test test_simulator.py test_gpu_tensors.py)
endif()
