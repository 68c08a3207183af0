# Nobody installs an instrumented build, and an outside project could not link it.
if(WARPFOLD_SANITIZER)
  return()
endif()

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME package_test
         COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/package_test.py
                 ${PROJECT_BINARY_DIR} ${PROJECT_VERSION})
set_property(TEST package_test PROPERTY ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})
