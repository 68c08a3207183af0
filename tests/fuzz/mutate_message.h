#pragma once

#include <google/protobuf/message.h>

#include <span>
#include <string>

#include "tests/fuzz/target.h"

namespace warpfold::fuzz {

// Sets, adds or clears one field, at any depth. Text comes from `words`.
void MutateMessage(google::protobuf::Message& message, std::span<const std::string> words,
                   Random& random);

}  // namespace warpfold::fuzz
