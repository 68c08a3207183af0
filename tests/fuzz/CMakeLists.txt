add_library(fuzz_target STATIC target.cc)
target_link_libraries(fuzz_target PUBLIC warpfold_common)

foreach(driver seeded libfuzzer)
  add_library(${driver}_main OBJECT ${driver}_main.cc)
  target_link_libraries(${driver}_main PUBLIC fuzz_target)
endforeach()

# fuzz_target(NAME MUTANTS SOURCES ... LIBRARIES ...) registers NAME_fuzz_test, which tries that
# many mutants of the seeds. With ASan it also builds NAME_fuzzer.
function(fuzz_target name mutants)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_library(${name}_target OBJECT ${name}_fuzzer.cc ${ARG_SOURCES})
  target_link_libraries(${name}_target PUBLIC fuzz_target ${ARG_LIBRARIES})
  target_compile_options(${name}_target PRIVATE -O0) # The time goes to the product.
  add_executable(${name}_fuzz_test)
  target_link_libraries(${name}_fuzz_test PRIVATE ${name}_target seeded_main)
  add_test(NAME ${name}_fuzz_test COMMAND ${name}_fuzz_test ${mutants})
  if(WARPFOLD_SANITIZER STREQUAL "address")
    add_executable(${name}_fuzzer)
    target_link_libraries(${name}_fuzzer PRIVATE ${name}_target libfuzzer_main)
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  endif()
endfunction()

add_library(bounds_device STATIC bounds_device.cc)
target_link_libraries(bounds_device PUBLIC fuzz_target warpfold_cpu warpfold_engine
                                           $<TARGET_NAME_IF_EXISTS:warpfold_cuda>)

find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBZIP REQUIRED IMPORTED_TARGET libzip)

fuzz_target(expression 10000 LIBRARIES fold_interpreter)
fuzz_target(files 20000 LIBRARIES warpfold_cli_files PkgConfig::LIBZIP)
fuzz_target(request 10000 SOURCES mutate_message.cc LIBRARIES bounds_device warpfold_proto warpfold_rpc)
fuzz_target(state 3000 LIBRARIES bounds_device)
