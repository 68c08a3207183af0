# Debian ships no CMake package for protobuf, and newer releases work only through theirs.
find_package(Protobuf CONFIG QUIET GLOBAL)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED GLOBAL)
endif()
find_package(gRPC CONFIG REQUIRED GLOBAL)

# warpfold_generate(TARGET FILE [GRPC]) compiles FILE, a path under the calling folder, into TARGET.
function(warpfold_generate target file)
  cmake_parse_arguments(ARG "GRPC" "" "" ${ARGN})
  set(folder ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${folder})
  string(REGEX REPLACE "\\.proto$" "" stem ${folder}/${file})
  set(outputs ${stem}.pb.cc ${stem}.pb.h)
  set(flags --cpp_out=${folder})
  if(ARG_GRPC)
    list(APPEND outputs ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
    list(APPEND flags --grpc_out=${folder}
         --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
  endif()
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND protobuf::protoc ${flags} --proto_path=. ${file}
    DEPENDS ${file}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    VERBATIM)
  target_sources(${target} PRIVATE ${outputs})
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${folder}>)
endfunction()

# Shared, because protobuf aborts a process that registers the same file twice.
add_library(warpfold_proto SHARED enums.cc reply_codec.cc request_codec.cc tensor_codec.cc)
warpfold_generate(warpfold_proto warpfold/v1/tensor.proto)
warpfold_generate(warpfold_proto warpfold/v1/spec.proto)
warpfold_generate(warpfold_proto warpfold/v1/store.proto)
warpfold_generate(warpfold_proto warpfold/v1/service.proto GRPC)
target_link_libraries(warpfold_proto PUBLIC warpfold_common protobuf::libprotobuf gRPC::grpc++)
