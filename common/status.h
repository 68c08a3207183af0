// Early returns for absl::Status, and short ways to build one.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

#define WF_RETURN_IF_ERROR(expression)                            \
  do {                                                            \
    if (absl::Status wf_status = (expression); !wf_status.ok()) { \
      return wf_status;                                           \
    }                                                             \
  } while (false)

#define WF_JOIN_TOKENS(a, b) a##b
#define WF_UNIQUE_NAME(a, b) WF_JOIN_TOKENS(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define WF_ASSIGN_OR_RETURN_AS(holder, target, ...) \
  auto holder = (__VA_ARGS__);                      \
  if (!holder.ok()) return holder.status();         \
  target = *std::move(holder)
// NOLINTEND(bugprone-macro-parentheses)

#define WF_ASSIGN_OR_RETURN(target, ...) \
  WF_ASSIGN_OR_RETURN_AS(WF_UNIQUE_NAME(wf_result_, __COUNTER__), target, __VA_ARGS__)

namespace warpfold {

// INVALID_ARGUMENT with the pieces joined as its message.
template <typename... Pieces>
absl::Status Invalid(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

// `status` with "context: " before its message, and the same payloads. OK stays OK.
inline absl::Status Within(absl::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status longer(status.code(), absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload(
      [&](absl::string_view key, const absl::Cord& payload) { longer.SetPayload(key, payload); });
  return longer;
}

template <typename T>
absl::StatusOr<T> Within(absl::string_view context, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Within(context, result.status());
}

}  // namespace warpfold
