// The command line, split into flags but not yet interpreted. `warpfold --help` describes each.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/spec.h"

namespace warpfold::cli {

using FlagText = std::optional<std::string>;

struct ConnectionFlags {
  std::string server = "127.0.0.1:50051";
  FlagText timeout;

  std::string token_file;
  bool tls = false;
  std::string tls_ca;
  std::string tls_client_cert;
  std::string tls_client_key;
  std::string tls_server_name;
};

struct InputFlags {
  std::array<FlagText, kMaxInputs> tensors;
  FlagText dtype;
  FlagText view;
};

// What `reduce`, `explain` and `bench` share.
struct RequestFlags {
  std::string operations;
  InputFlags input;

  FlagText axes;
  bool keepdims = false;
  FlagText order;
  FlagText segments;
  FlagText groups;
  FlagText num_groups;

  // Each of these is for all the operations, or starts with one of them and a colon.
  std::vector<std::string> map;
  std::vector<std::string> where;
  std::vector<std::string> out_dtype;

  std::vector<std::string> params;
  bool skip_nan = false;
  FlagText labels;
  FlagText if_empty;

  FlagText weights;
  FlagText initial;
  FlagText ddof;
  FlagText p;
  FlagText eps;
  FlagText ties;
  bool reproducible = false;
  bool fast = false;
  FlagText k;
  bool smallest = false;
  FlagText edges;
  FlagText bins;
  FlagText range;
  FlagText q;
  FlagText method;
  FlagText relative_error;

  FlagText strategy;
  int threads_per_block = 0;
  int split_blocks = 0;

  std::shared_ptr<const RequestFlags> then;  // It has no inputs, and no `then` of its own.
};

inline bool HasKeys(const RequestFlags& flags) { return flags.segments || flags.groups; }

// How data reaches a resident tensor, in `put` and `reduce`.
struct WriteFlags {
  bool write = false;
  bool add = false;
  bool append = false;
  FlagText at;
  FlagText if_version;

  FlagText ttl;
  FlagText on_device;
  FlagText capacity;
  bool persist = false;
};

struct ReduceFlags {
  RequestFlags request;
  FlagText store;
  WriteFlags write;

  bool partial = false;
  std::vector<std::string> merge;
  FlagText origin;
  FlagText whole_shape;
  FlagText running;
  bool reset = false;
  FlagText if_id;

  FlagText quantiles;
  FlagText output;
  bool report = false;
  bool json = false;
};

struct ExplainFlags {
  RequestFlags request;
  bool partial = false;
  std::vector<std::string> merge;
  FlagText running;
  bool streamed = false;

  std::string arch;
  FlagText listing;
  bool compile = false;
  bool json = false;
};

// What `inspect` and `diff` share.
struct ReportFlags {
  std::vector<std::string> only;
  std::string sort = "name";
  bool check = false;
  bool json = false;
};

struct InspectFlags {
  std::string model;
  ReportFlags report;
};

struct DiffFlags {
  std::string first;
  std::string second;
  std::string prefix;
  ReportFlags report;
};

struct RunningFlags {
  std::string name;
  RequestFlags request;  // Only its inputs, segments and groups.
  bool reset = false;
  FlagText if_id;
  FlagText if_version;
  FlagText output;
  bool json = false;
};

struct SearchFlags {
  InputFlags input;  // The rows and the queries.
  FlagText k;
  FlagText metric;
  FlagText mask;
  bool fast = false;
  FlagText output;
  bool json = false;
};

struct TakeFlags {
  InputFlags input;
  std::string indices;
  FlagText store;
  bool persist = false;
  FlagText output;
  bool json = false;
};

struct PutFlags {
  InputFlags input;
  FlagText name;
  WriteFlags write;
  std::vector<std::string> only;
  FlagText prefix;
  bool json = false;
};

struct GetFlags {
  std::string name;
  FlagText view;
  FlagText output;
  bool json = false;
};

struct ListFlags {
  std::string prefix;
  bool json = false;
};

struct StatFlags {
  std::string name;
  bool json = false;
};

struct RegionsFlags {
  bool json = false;
};

struct RemoveFlags {
  std::vector<std::string> names;
  FlagText if_version;
};

struct BenchFlags {
  RequestFlags request;
  std::optional<int> concurrency;
  FlagText rate;
  FlagText duration;
  std::optional<int64_t> calls;
  bool resident = false;
  bool discard = false;
  bool json = false;
};

struct HealthFlags {
  bool liveness = false;
};

struct InfoFlags {
  bool json = false;
};

using Command = std::variant<ReduceFlags, ExplainFlags, InspectFlags, DiffFlags, SearchFlags,
                             TakeFlags, RunningFlags, PutFlags, GetFlags, ListFlags, StatFlags,
                             RemoveFlags, RegionsFlags, BenchFlags, InfoFlags, HealthFlags>;

}  // namespace warpfold::cli
