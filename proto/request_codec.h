// Requests, to and from their messages. Decoding checks that each field has a meaning, and an error
// names the field; whether the request as a whole makes sense is for the engine to say. Encoding
// refuses what a message cannot carry: too many inputs, and text that is not UTF-8.
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/request.h"
#include "common/spec.h"
#include "proto/tensor_codec.h"
#include "warpfold/v1/service.pb.h"

namespace warpfold::codec {

// These three borrow inline bytes from their messages.
struct ReduceCall {
  ReduceRequest request;
  Form result_form = Form::kBytes;
  Lists lists;
};

struct BatchCall {
  std::vector<absl::StatusOr<ReduceRequest>> steps;  // One that cannot be decoded fails alone.
  std::vector<Form> result_forms;
  Lists lists;
};

struct PutCall {
  Operand tensor;
  Destination destination;
  Lists lists;
};

absl::Status Encode(const ReduceRequest& request, v1::ReduceRequest& message);
absl::Status Encode(std::span<const ReduceRequest> steps, v1::BatchRequest& message);
absl::Status Encode(const Operand& tensor, const Destination& destination, v1::PutRequest& message);
absl::StatusOr<v1::ExplainRequest> Encode(const ExplainSpec& spec);

absl::StatusOr<ReduceCall> Decode(const v1::ReduceRequest& message);
absl::StatusOr<BatchCall> Decode(const v1::BatchRequest& message);
absl::StatusOr<PutCall> Decode(const v1::PutRequest& message);  // Only the tensor and destination.
absl::StatusOr<ExplainSpec> Decode(const v1::ExplainRequest& message);

absl::Status Encode(const RunningSpec& running, v1::RunningSpec& message);
absl::StatusOr<RunningSpec> Decode(const v1::RunningSpec& message);

}  // namespace warpfold::codec
