warpfold_test(
  client_test
  SOURCES callbacks_test.cc client_test.cc credentials_test.cc recovery_test.cc regions_test.cc
          replies_test.cc running_test.cc served_test.cc
  LIBRARIES warpfold_client warpfold_proto warpfold_server_process)
add_dependencies(client_test client_region_owner warpfold-server)

# It owns memory on the simulated GPU, and a server is the other process.
if(WARPFOLD_HAVE_CUDA)
  warpfold_test(client_gpu_test SOURCES gpu_memory_test.cc
                LIBRARIES warpfold_client warpfold_server_process cuda_sim_driver)
  target_include_directories(client_gpu_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  # RPATH outranks LD_LIBRARY_PATH, which may lead to the real driver.
  target_link_options(client_gpu_test PRIVATE LINKER:--disable-new-dtags)
  add_dependencies(client_gpu_test cuda_sim warpfold-server)
endif()

# The process that regions_test.cc kills.
add_executable(client_region_owner region_owner.cc)
target_link_libraries(client_region_owner PRIVATE warpfold_client)
target_compile_options(client_region_owner PRIVATE -O0)

# The C++ client's part in ../python/test_retry_cases.py.
find_package(nlohmann_json REQUIRED)
add_executable(client_case_driver case_driver.cc)
target_link_libraries(client_case_driver PRIVATE warpfold_client nlohmann_json::nlohmann_json)
target_compile_options(client_case_driver PRIVATE -O0)
