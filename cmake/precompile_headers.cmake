# Abseil's and GoogleTest's headers take up to half of the time that a source takes to compile. The
# release and CI precompile them. clang-tidy goes without, and so notices a missing #include.

# Precompiling takes as long as three sources save, so small targets are left out.
set(tests cli_test client_test cuda_kernel_test cuda_sim_test device_test e2e_test rpc_test)
foreach(target IN ITEMS warpfold_cli_core warpfold_cli_files warpfold_client warpfold_cpu
                        warpfold_cuda warpfold_device warpfold_engine warpfold_fold warpfold_rpc
                        device_fixture warpfold_reference ${tests})
  if(NOT TARGET ${target})
    continue()
  endif()
  target_precompile_headers(
    ${target} PRIVATE <algorithm> <chrono> <condition_variable> <functional> <map> <memory> <mutex>
    <optional> <span> <string> <thread> <variant> <vector> <absl/status/statusor.h>
    <absl/strings/cord.h> <absl/strings/str_cat.h> <absl/strings/str_join.h>)
  if(target IN_LIST tests)
    target_precompile_headers(${target} PRIVATE <gmock/gmock.h> <gtest/gtest.h>)
  endif()
endforeach()
