#include "common/reason.h"

#include <array>
#include <string>

#include "absl/strings/cord.h"

namespace warpfold {
namespace {

constexpr const char* kPayloadKey = "warpfold.v1/reason";

struct Entry {
  const char* name;
  absl::StatusCode code;
};

// In the order of the enum.
constexpr std::array<Entry, 11> kReasons = {{
    {"MESSAGE_TOO_LARGE", absl::StatusCode::kResourceExhausted},
    {"OVERLOADED", absl::StatusCode::kResourceExhausted},
    {"COMPUTE_LIMIT", absl::StatusCode::kResourceExhausted},
    {"MEMORY_LIMIT", absl::StatusCode::kResourceExhausted},
    {"REQUEST_LIMIT", absl::StatusCode::kResourceExhausted},
    {"SHUTTING_DOWN", absl::StatusCode::kUnavailable},
    {"DEVICE_FAILED", absl::StatusCode::kUnavailable},
    {"STEP_FAILED", absl::StatusCode::kAborted},
    {"STATE_CHANGED", absl::StatusCode::kAborted},
    {"WRONG_SERVER", absl::StatusCode::kFailedPrecondition},
    {"DISK_FULL", absl::StatusCode::kResourceExhausted},
}};

}  // namespace

const char* Name(Reason reason) { return kReasons.at(static_cast<size_t>(reason)).name; }

absl::StatusCode CodeOf(Reason reason) { return kReasons.at(static_cast<size_t>(reason)).code; }

std::optional<Reason> ParseReason(std::string_view name) {
  for (size_t k = 0; k < kReasons.size(); ++k) {
    if (name == kReasons[k].name) return static_cast<Reason>(k);
  }
  return std::nullopt;
}

absl::Status WithReason(absl::Status status, Reason reason) {
  status.SetPayload(kPayloadKey, absl::Cord(Name(reason)));
  return status;
}

std::optional<Reason> ReasonOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kPayloadKey);
  return payload ? ParseReason(std::string(*payload)) : std::nullopt;
}

}  // namespace warpfold
