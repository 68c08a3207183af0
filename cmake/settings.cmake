# Compiler settings and output folders that every target shares.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
set(CMAKE_OPTIMIZE_DEPENDENCIES ON)

# Programs find the project's libraries through $ORIGIN, so bin/ and lib/ can move together.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# Designated initialisers leave fields at their defaults on purpose. Contraction is off because
# the host folds constants, and must round as the devices do.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
if(WARPFOLD_WERROR)
  add_compile_options(-Werror)
endif()

# WARPFOLD_FUZZ is the former name of WARPFOLD_SANITIZER=address.
set(WARPFOLD_SANITIZER "" CACHE STRING
    "With Clang: address (ASan, UBSan and libFuzzer's coverage) or thread (TSan)")
if(WARPFOLD_FUZZ)
  set(WARPFOLD_SANITIZER address)
endif()
if(WARPFOLD_SANITIZER STREQUAL "address")
  # The function check reads the bytes before a callee, which for generated code may be unmapped.
  add_compile_options(-O1 -g1 -fno-omit-frame-pointer -fsanitize=address,undefined
                      -fno-sanitize=function -fno-sanitize-recover=all)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  # Only the product's coverage guides the fuzzers.
  set(in_tests $<PATH:IS_PREFIX,${PROJECT_SOURCE_DIR}/tests,$<TARGET_PROPERTY:SOURCE_DIR>>)
  add_compile_options($<$<NOT:${in_tests}>:-fsanitize=fuzzer-no-link>)
  add_link_options(-fsanitize=address,undefined)
elseif(WARPFOLD_SANITIZER STREQUAL "thread")
  add_compile_options(-O1 -g1 -fsanitize=thread)
  add_link_options(-fsanitize=thread)
elseif(WARPFOLD_SANITIZER)
  message(FATAL_ERROR "WARPFOLD_SANITIZER is address or thread, not ${WARPFOLD_SANITIZER}")
endif()
