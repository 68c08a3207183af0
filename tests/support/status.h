// Assertions on absl::Status and absl::StatusOr.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>

#include "common/status.h"

namespace warpfold::test {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Whether `result` failed with `code` and a message that contains `words`.
template <typename Outcome>
testing::AssertionResult Fails(const Outcome& result, absl::StatusCode code,
                               const std::string& words) {
  const absl::Status status = StatusOf(result);
  if (status.code() == code && std::string(status.message()).find(words) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "got " << status << ", wanted " << code << " with: " << words;
}

template <typename Outcome>
testing::AssertionResult IsInvalid(const Outcome& result, const std::string& words) {
  return Fails(result, absl::StatusCode::kInvalidArgument, words);
}

}  // namespace warpfold::test

#define ASSERT_OK(...) ASSERT_EQ(::warpfold::test::StatusOf(__VA_ARGS__), absl::OkStatus())
#define EXPECT_OK(...) EXPECT_EQ(::warpfold::test::StatusOf(__VA_ARGS__), absl::OkStatus())

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSERT_OK_AND_ASSIGN_AS(holder, target, ...) \
  auto holder = (__VA_ARGS__);                       \
  ASSERT_OK(holder);                                 \
  target = *std::move(holder)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSERT_OK_AND_ASSIGN(target, ...) \
  ASSERT_OK_AND_ASSIGN_AS(WF_UNIQUE_NAME(wf_result_, __COUNTER__), target, __VA_ARGS__)
