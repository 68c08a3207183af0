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

# Shared, because protobuf aborts a process that registers the same file twice. A parent project
# that takes only the client decides by BUILD_SHARED_LIBS, so that its programs can stand alone.
if(PROJECT_IS_TOP_LEVEL OR WARPFOLD_SERVER)
  set(BUILD_SHARED_LIBS ON)
endif()
add_library(warpfold_proto enums.cc reply_codec.cc request_codec.cc status_codec.cc
                           tensor_codec.cc)
set_target_properties(warpfold_proto PROPERTIES EXPORT_NAME proto
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
warpfold_generate(warpfold_proto warpfold/v1/failure.proto)
warpfold_generate(warpfold_proto warpfold/v1/tensor.proto)
warpfold_generate(warpfold_proto warpfold/v1/spec.proto)
warpfold_generate(warpfold_proto warpfold/v1/store.proto)
warpfold_generate(warpfold_proto warpfold/v1/service.proto GRPC)
target_link_libraries(warpfold_proto PUBLIC warpfold_common protobuf::libprotobuf gRPC::grpc++
                      PRIVATE absl::cord)
