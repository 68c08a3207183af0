# Stand-ins for the CUDA driver and NVRTC, built into sim/. docs/testing.md says how they work.

find_package(Boost CONFIG REQUIRED COMPONENTS context)
# Kernels are instrumented through GCC's hooks, whichever compiler builds the project.
find_program(WARPFOLD_SIM_COMPILER g++ REQUIRED)

set(sim_dir ${PROJECT_BINARY_DIR}/sim)

# cuGetErrorName knows the same codes as the toolkit's header.
find_file(WARPFOLD_CUDA_HEADER cuda.h PATHS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH REQUIRED)
file(STRINGS ${WARPFOLD_CUDA_HEADER} errors REGEX "^ +CUDA_(SUCCESS|ERROR_[A-Z0-9_]+) += [0-9]+")
list(TRANSFORM errors REPLACE "^ +([A-Z0-9_]+).*" "{\\1, \"\\1\"},\n")
string(JOIN "" errors ${errors})
file(CONFIGURE OUTPUT error_names.inc CONTENT "${errors}")

add_library(cuda_sim_cache STATIC cache.cc)
target_include_directories(cuda_sim_cache PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(cuda_sim_cache SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(cuda_sim_cache PUBLIC absl::strings absl::str_format ${CMAKE_DL_LIBS})

# Linked into every simulated kernel.
add_library(cuda_sim_hooks STATIC kernel/hooks.cc)
target_compile_options(cuda_sim_hooks PRIVATE -fno-sanitize=all -fno-plt)
set_target_properties(cuda_sim_hooks PROPERTIES CXX_VISIBILITY_PRESET hidden)

add_library(cuda_sim_driver SHARED
  driver/api_devices.cc driver/api_ipc.cc driver/api_kernels.cc driver/api_memory.cc
  driver/api_streams.cc driver/context.cc driver/driver.cc driver/export.cc driver/grid.cc
  driver/load_meter.cc driver/memory.cc driver/module.cc driver/registration.cc driver/settings.cc)
target_include_directories(cuda_sim_driver PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(cuda_sim_driver PRIVATE cuda_sim_cache Boost::context Threads::Threads)
target_compile_options(cuda_sim_driver PRIVATE -fno-semantic-interposition)
set_property(SOURCE driver/module.cc PROPERTY COMPILE_DEFINITIONS
  SIM_COMPILER="${WARPFOLD_SIM_COMPILER}"
  SIM_KERNEL_DIR="${CMAKE_CURRENT_SOURCE_DIR}/kernel"
  SIM_HOOKS="$<TARGET_FILE:cuda_sim_hooks>"
  SIM_DRIVER="${sim_dir}/libcuda.so.1")
set_target_properties(cuda_sim_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
add_dependencies(cuda_sim_driver cuda_sim_hooks)

add_library(cuda_sim_nvrtc SHARED nvrtc.cc)
target_link_libraries(cuda_sim_nvrtc PRIVATE cuda_sim_cache)
target_compile_definitions(cuda_sim_nvrtc PRIVATE
  SIM_REAL_NVRTC="${CUDA_nvrtc_LIBRARY}" SIM_CACHE_DIR="${PROJECT_BINARY_DIR}/sim-cache")
set_target_properties(cuda_sim_nvrtc PROPERTIES
  OUTPUT_NAME nvrtc SOVERSION ${CUDAToolkit_VERSION_MAJOR})

foreach(library cuda_sim_driver cuda_sim_nvrtc)
  set_target_properties(${library} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${sim_dir} LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  # Like the real libraries, these keep their state when a program closes and reopens them.
  target_link_options(${library} PRIVATE LINKER:-z,nodelete
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endforeach()
add_custom_target(cuda_sim DEPENDS cuda_sim_driver cuda_sim_nvrtc)

warpfold_test(cuda_sim_test
  SOURCES driver_test.cc ipc_test.cc kernel_test.cc registration_test.cc rig.cc
  LIBRARIES cuda_sim_driver cuda_sim_nvrtc warpfold_common Threads::Threads)
target_include_directories(cuda_sim_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
# RPATH outranks LD_LIBRARY_PATH, which may lead to the real libraries.
target_link_options(cuda_sim_test PRIVATE LINKER:--disable-new-dtags)
