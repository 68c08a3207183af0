# The kernel templates are compiled at run time, from copies held in the library.
set(KERNEL_HEADERS "")
file(GLOB paths CONFIGURE_DEPENDS kernels/*.cuh grouping/*.cuh pairs/*.cuh selection/*.cuh)
foreach(path ${paths})
  get_filename_component(name ${path} NAME_WE)
  file(READ ${path} text)
  string(APPEND KERNEL_HEADERS "{\"${name}.cuh\", R\"cuh(${text})cuh\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
endforeach()
file(CONFIGURE OUTPUT kernel_headers.inc CONTENT "@KERNEL_HEADERS@" @ONLY)

# The driver and NVRTC are opened at run time, so only the toolkit's headers are needed here.
add_library(
  warpfold_cuda SHARED
  buffer_layout.cc cuda_compiler.cc cuda_device.cc cuda_queue.cc grouping/cuda_grouper.cc
  grouping/key_work.cc launch.cc pacer.cc pairs/pair_launch.cc pairs/pair_source.cc
  program_source.cc runtime/allocator.cc runtime/context.cc runtime/driver.cc runtime/import.cc
  runtime/nvrtc.cc runtime/registration.cc runtime/staging.cc runtime/stream.cc selection/ranking.cc
  source.cc tables/layout.cc)
target_include_directories(warpfold_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(warpfold_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(warpfold_cuda INTERFACE WARPFOLD_HAVE_CUDA
                           PRIVATE WARPFOLD_CUDA_MAJOR="${CUDAToolkit_VERSION_MAJOR}")
target_link_libraries(warpfold_cuda PUBLIC warpfold_device PRIVATE ${CMAKE_DL_LIBS})
