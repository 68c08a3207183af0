find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

# warpfold_test(NAME SOURCES ... LIBRARIES ...) builds build/bin/NAME from GoogleTest sources and
# registers the whole program as one test, so that its cases share warm kernel caches.
function(warpfold_test name)
  cmake_parse_arguments(ARG "UNREGISTERED" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} GTest::gmock GTest::gtest_main)
  # Test bodies are long and run once: optimising them costs more time than it saves.
  target_compile_options(${name} PRIVATE -O0)
  if(NOT ARG_UNREGISTERED)
    add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  endif()
endfunction()

add_subdirectory(client/cli)
add_subdirectory(client/cpp)
add_subdirectory(common)
add_subdirectory(e2e)
if(WARPFOLD_HAVE_CUDA)
  add_subdirectory(cuda_sim)
endif()
add_subdirectory(reference)
add_subdirectory(rpc)
