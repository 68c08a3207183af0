// Statuses and their reasons, to and from gRPC's.

#include <string>

#include "common/reason.h"
#include "common/status.h"
#include "proto/checks.h"
#include "proto/status_codec.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

// A length-delimited protobuf field of under 128 bytes.
std::string WireField(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}

// A google.rpc.Status of code 8 and message "no" with one ErrorInfo, by Google's field numbers.
std::string GoogleDetails(const std::string& reason, const std::string& domain) {
  const std::string info = WireField(1, reason) + WireField(2, domain);
  const std::string any =
      WireField(1, "type.googleapis.com/google.rpc.ErrorInfo") + WireField(2, info);
  return "\x08\x08" + WireField(2, "no") + WireField(3, any);
}

TEST(Statuses, AReasonTravelsAsGooglesErrorInfo) {
  const absl::Status failure = Failure(Reason::kOverloaded, "no");
  const grpc::Status sent = codec::EncodeStatus(failure);
  EXPECT_EQ(sent.error_details(), GoogleDetails("OVERLOADED", "warpfold"));
  EXPECT_EQ(codec::DecodeStatus(sent), failure);
}

TEST(Statuses, TheReasonsOfStatesThatLastKeepTheirNamesAndCodes) {
  for (const auto& [reason, name, code] :
       {std::tuple(Reason::kWrongServer, "WRONG_SERVER", grpc::FAILED_PRECONDITION),
        {Reason::kDiskFull, "DISK_FULL", grpc::RESOURCE_EXHAUSTED}}) {
    const grpc::Status sent = codec::EncodeStatus(Failure(reason, "no"));
    EXPECT_EQ(sent.error_code(), code);
    EXPECT_THAT(sent.error_details(), testing::HasSubstr(name));
    EXPECT_EQ(ReasonOf(codec::DecodeStatus(sent)), reason);
  }
}

TEST(Statuses, OneWithoutAReasonHasNoDetails) {
  for (const absl::Status& status : {absl::OkStatus(), absl::NotFoundError("no")}) {
    EXPECT_EQ(codec::EncodeStatus(status).error_details(), "");
    EXPECT_EQ(codec::DecodeStatus(codec::EncodeStatus(status)), status);
  }
}

TEST(Statuses, AnUnknownReasonCountsButForeignOrMalformedDetailsDoNot) {
  const auto decode = [](const std::string& details) {
    return codec::DecodeStatus({grpc::RESOURCE_EXHAUSTED, "no", details});
  };
  const absl::Status newer = decode(GoogleDetails("NEW_REASON", "warpfold"));
  EXPECT_EQ(ReasonOf(newer), std::nullopt);
  EXPECT_TRUE(codec::HasReason(newer));
  EXPECT_EQ(decode(GoogleDetails("OVERLOADED", "proxy")), absl::ResourceExhaustedError("no"));
  EXPECT_EQ(decode("\xff\xff"), absl::ResourceExhaustedError("no"));
}

TEST(Statuses, AnyMessageIsSentAsUtf8AndLeavesRoomForOtherTrailers) {
  std::string euros;
  for (int k = 0; k < 5000; ++k) euros += "\xe2\x82\xac";
  for (const std::string& text : {euros, std::string(5000, '\xff')}) {
    for (const absl::Status& status : {Invalid(text), Failure(Reason::kMemoryLimit, text)}) {
      const grpc::Status sent = codec::EncodeStatus(status);
      EXPECT_TRUE(codec::IsUtf8(sent.error_message()));
      EXPECT_GT(sent.error_message().size(), 1000);
      // Percent-encoding and base64, at their worst.
      EXPECT_LT(3 * sent.error_message().size() + 4 * sent.error_details().size() / 3, 7 << 10);
      EXPECT_EQ(ReasonOf(codec::DecodeStatus(sent)), ReasonOf(status));
    }
  }
}

}  // namespace
}  // namespace warpfold::test
