#include "tests/bench/empty_server.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "common/request.h"
#include "common/status.h"
#include "tests/rpc/stubs.h"

namespace warpfold::bench {
namespace {

using Api = v1::WarpfoldService;

class Discarder final : public Api::WithCallbackMethod_Reduce<Api::Service> {
  grpc::ServerUnaryReactor* Reduce(grpc::CallbackServerContext* context,
                                   const v1::ReduceRequest* /*request*/,
                                   v1::ReduceResponse* /*response*/) override {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }

  grpc::Status Put(grpc::ServerContext* /*context*/,
                   grpc::ServerReaderWriter<v1::PutResponse, v1::PutRequest>* stream) override {
    int64_t bytes = 0;
    for (v1::PutRequest request; stream->Read(&request);)
      bytes += std::ssize(request.chunk().data());
    v1::PutResponse response;
    response.mutable_info()->set_bytes(bytes);
    stream->Write(response);
    return grpc::Status::OK;
  }
};

// Writes its port to `pipe`, and serves until it is killed.
[[noreturn]] void Serve(int pipe) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Discarder service;
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  const std::unique_ptr<grpc::Server> server = builder.RegisterService(&service).BuildAndStart();
  if (server != nullptr && write(pipe, &port, sizeof(port)) == sizeof(port)) server->Wait();
  _exit(1);
}

}  // namespace

EmptyServer::EmptyServer() {
  std::array<int, 2> ends = {};
  if (pipe(ends.data()) != 0) return;
  pid_ = fork();
  if (pid_ == 0) Serve(ends[1]);
  close(ends[1]);
  int port = 0;
  if (read(ends[0], &port, sizeof(port)) == sizeof(port)) {
    stubs_ = std::make_unique<test::PlainStubs>(absl::StrCat("127.0.0.1:", port));
  }
  close(ends[0]);
}

EmptyServer::~EmptyServer() {
  if (pid_ <= 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

absl::Status EmptyServer::Send(std::span<const std::byte> bytes) {
  if (stubs_ == nullptr) return absl::UnavailableError("the empty server did not start");
  grpc::ClientContext context;
  const auto stream = (*stubs_)->Put(&context);
  v1::PutRequest request;
  for (size_t at = 0; at < bytes.size(); at += kChunkBytes) {
    request.mutable_chunk()->mutable_data()->assign(
        reinterpret_cast<const char*>(&bytes[at]),
        std::min<size_t>(kChunkBytes, bytes.size() - at));
    if (!stream->Write(request)) break;
  }
  stream->WritesDone();
  v1::PutResponse response;
  stream->Read(&response);
  WF_RETURN_IF_ERROR(test::ToStatus(stream->Finish()));
  if (response.info().bytes() == std::ssize(bytes)) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("the empty server got ", response.info().bytes(), " bytes"));
}

absl::Status EmptyServer::Call(std::span<const std::byte> bytes) {
  if (stubs_ == nullptr) return absl::UnavailableError("the empty server did not start");
  grpc::ClientContext context;
  v1::ReduceRequest request;
  v1::ReduceResponse response;
  request.mutable_x()->set_data(bytes.data(), bytes.size());
  return test::ToStatus((*stubs_)->Reduce(&context, request, &response));
}

}  // namespace warpfold::bench
