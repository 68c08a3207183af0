set(python ${CMAKE_BINARY_DIR}/tools/python/bin/python)
if(NOT EXISTS ${python})
  message(STATUS "Leaving out the soak and the overload: ./dev test makes their environment")
  return()
endif()

add_test(NAME soak_test
         COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/soak.py $<TARGET_FILE:warpfold-server> 5)
add_test(NAME crashes_test
         COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/crashes.py $<TARGET_FILE:warpfold-server>
                 --rounds=6)
add_test(NAME overload_test
         COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/overload.py $<TARGET_FILE:warpfold-server>
                 --rounds=1 $<$<BOOL:${WARPFOLD_SANITIZER}>:--sanitized>
         COMMAND_EXPAND_LISTS)
