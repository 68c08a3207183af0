// Requests, to and from their messages. Decoding checks that each field has a meaning, and an error
// names the field; whether the request as a whole makes sense is for the engine to say.
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/spec.h"
#include "proto/tensor_codec.h"
#include "warpfold/v1/service.pb.h"

namespace warpfold::codec {

// A decoded ReduceRequest. It borrows the inputs' bytes from the message.
struct ReduceCall {
  std::vector<Input> inputs;
  ReduceSpec spec;
  Form result_form = Form::kBytes;

  std::vector<TensorView> Views() const;
};

// Encoding refuses what a message cannot carry: too many inputs, and text that is not UTF-8.
absl::StatusOr<v1::ReduceRequest> Encode(std::span<const TensorView> inputs,
                                         const ReduceSpec& spec);
absl::StatusOr<v1::ExplainRequest> Encode(const ExplainSpec& spec);

absl::StatusOr<ReduceCall> Decode(const v1::ReduceRequest& message);
absl::StatusOr<ExplainSpec> Decode(const v1::ExplainRequest& message);

}  // namespace warpfold::codec
