// The command line, split into flags but not yet interpreted. `warpfold --help` describes each.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "common/spec.h"

namespace warpfold::cli {

using FlagText = std::optional<std::string>;

struct ConnectionFlags {
  std::string server = "127.0.0.1:50051";
  FlagText timeout;
};

// What `reduce` and `explain` share.
struct RequestFlags {
  std::string operations;
  std::array<FlagText, kMaxInputs> inputs;
  FlagText dtype;
  FlagText view;

  FlagText axes;
  bool keepdims = false;
  FlagText order;

  std::string map;
  std::string where;
  std::vector<std::string> params;
  bool skip_nan = false;
  FlagText out_dtype;
  FlagText labels;

  FlagText initial;
  FlagText ddof;
  FlagText p;
  FlagText eps;
  FlagText ties;

  FlagText strategy;
  int threads_per_block = 0;
  int split_blocks = 0;
};

struct ReduceFlags {
  RequestFlags request;
  FlagText output;
  bool report = false;
  bool json = false;
};

struct ExplainFlags {
  RequestFlags request;
  std::string arch;
  FlagText listing;
  bool compile = false;
  bool json = false;
};

struct InfoFlags {
  bool json = false;
};

}  // namespace warpfold::cli
