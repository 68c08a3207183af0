// Who a call is made for.
#pragma once

#include <string>

namespace warpfold {

inline constexpr const char* kDefaultNamespace = "default";

// A set of resident tensors and regions that only its own callers can see.
struct Namespace {
  std::string name = kDefaultNamespace;
};

}  // namespace warpfold
