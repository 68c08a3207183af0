#include "proto/status_codec.h"

#include <optional>
#include <string>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/escaping.h"
#include "common/reason.h"
#include "proto/checks.h"
#include "warpfold/v1/failure.pb.h"

namespace warpfold::codec {
namespace {

constexpr const char* kDomain = "warpfold";
constexpr const char* kErrorInfoType = "type.googleapis.com/google.rpc.ErrorInfo";
constexpr const char* kUnknownReasonPayload = "warpfold.v1/unknown-reason";

// A message is percent-encoded in its header, which can triple it. With a reason it is also in the
// details, in base64, because standard readers refuse details whose message differs.
constexpr size_t kLongestMessage = 2048;
constexpr size_t kLongestMessageWithReason = 1024;

// At most `limit` bytes of valid UTF-8, which is all that a protobuf string may hold.
std::string Shortened(absl::string_view message, size_t limit) {
  std::string text(message);
  if (!IsUtf8(text)) text = absl::CHexEscape(text);
  if (text.size() <= limit) return text;
  const auto within_character = [&text](size_t at) { return (text[at] & 0xc0) == 0x80; };
  while (within_character(limit)) --limit;
  text.resize(limit);
  return text;
}

// Empty if there is none.
std::string ReasonNameIn(const std::string& serialized_details) {
  v1::FailureStatus details;
  if (!details.ParseFromString(serialized_details)) return "";
  for (const v1::FailureStatus::Detail& detail : details.details()) {
    v1::FailureInfo info;
    if (detail.type_url() == kErrorInfoType && info.ParseFromString(detail.value()) &&
        info.domain() == kDomain) {
      return info.reason();
    }
  }
  return "";
}

}  // namespace

grpc::Status EncodeStatus(const absl::Status& status) {
  const auto code = static_cast<grpc::StatusCode>(status.code());
  const std::optional<Reason> reason = ReasonOf(status);
  if (!reason) return {code, Shortened(status.message(), kLongestMessage)};

  v1::FailureInfo info;
  info.set_reason(Name(*reason));
  info.set_domain(kDomain);
  v1::FailureStatus details;
  details.set_code(code);
  details.set_message(Shortened(status.message(), kLongestMessageWithReason));
  v1::FailureStatus::Detail& detail = *details.add_details();
  detail.set_type_url(kErrorInfoType);
  detail.set_value(info.SerializeAsString());
  return {code, details.message(), details.SerializeAsString()};
}

absl::Status DecodeStatus(const grpc::Status& status) {
  return WithReasonNamed(
      absl::Status(static_cast<absl::StatusCode>(status.error_code()), status.error_message()),
      ReasonNameIn(status.error_details()));
}

absl::Status WithReasonNamed(absl::Status status, std::string_view name) {
  if (const std::optional<Reason> reason = ParseReason(name)) {
    return WithReason(std::move(status), *reason);
  }
  if (!name.empty())
    status.SetPayload(kUnknownReasonPayload,
                      absl::Cord(absl::string_view(name.data(), name.size())));
  return status;
}

bool HasReason(const absl::Status& status) {
  return ReasonOf(status).has_value() || status.GetPayload(kUnknownReasonPayload).has_value();
}

}  // namespace warpfold::codec
