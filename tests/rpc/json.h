// Messages written as a person would type them for grpcurl.
#pragma once

#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/message_differencer.h>
#include <gtest/gtest.h>

#include <string>

namespace warpfold::test {

template <typename Message>
Message FromJson(const std::string& json) {
  Message message;
  const auto status = google::protobuf::util::JsonStringToMessage(json, &message);
  EXPECT_TRUE(status.ok()) << status.ToString() << " in " << json;
  return message;
}

template <typename Message>
testing::AssertionResult EqualsJson(const Message& message, const std::string& json) {
  if (google::protobuf::util::MessageDifferencer::Equals(message, FromJson<Message>(json))) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "got " << message.DebugString() << "wanted " << json;
}

}  // namespace warpfold::test
