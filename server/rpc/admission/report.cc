#include "server/rpc/admission/report.h"

#include <algorithm>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "proto/status_codec.h"
#include "server/log/log.h"

namespace warpfold {
namespace {

constexpr const char* kRequestIdHeader = "x-request-id";
constexpr size_t kLongestRequestId = 64;

std::string RequestIdOf(const grpc::ServerContextBase& context) {
  const absl::string_view given = HeaderOf(context, kRequestIdHeader);
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("._:-", c); };
  if (!given.empty() && given.size() <= kLongestRequestId && std::ranges::all_of(given, plain)) {
    return std::string(given);
  }
  thread_local std::mt19937_64 random = [] {
    std::random_device entropy;
    std::seed_seq seed = {entropy(), entropy()};
    return std::mt19937_64(seed);
  }();
  return absl::StrCat(absl::Hex(random(), absl::kZeroPad16));
}

LogLevel LevelOf(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kOk:
      return LogLevel::kDebug;
    case absl::StatusCode::kUnknown:
    case absl::StatusCode::kInternal:
    case absl::StatusCode::kDataLoss:
      return LogLevel::kError;
    default:
      return LogLevel::kInfo;
  }
}

}  // namespace

absl::string_view HeaderOf(const grpc::ServerContextBase& context, const char* name) {
  const auto [first, last] = context.client_metadata().equal_range(name);
  return first == last ? "" : absl::string_view(first->second.data(), first->second.size());
}

Identity Identity::Of(const grpc::ServerContextBase& context) {
  return {context.peer(), RequestIdOf(context)};
}

grpc::Status Report(const Ending& ending, grpc::CallbackServerContext& context, Metrics& metrics) {
  const absl::StatusCode code = ending.status.code();
  metrics.RecordRequest(ending.method, code, ending.seconds);
  if (ending.status.ok() && !ShouldLog(LevelOf(code))) return grpc::Status::OK;

  const Identity identity = ending.identity != nullptr ? *ending.identity : Identity::Of(context);
  grpc::Status answer = codec::EncodeStatus(ending.status);
  const bool has_token = ending.grant != nullptr && !ending.grant->name.empty();
  LogRationed(LevelOf(code), "call ended",
              {{"method", Name(ending.method)},
               {"code", absl::StatusCodeToString(code)},
               {"request_id", identity.request_id},
               {"peer", identity.peer},
               {"token", has_token ? ending.grant->name : absl::string_view()},
               {"namespace", has_token ? ending.grant->space.name : absl::string_view()},
               {"ms", ending.seconds * 1e3},
               {"error", answer.error_message()}});
  if (!ending.status.ok()) context.AddTrailingMetadata(kRequestIdHeader, identity.request_id);
  return answer;
}

}  // namespace warpfold
