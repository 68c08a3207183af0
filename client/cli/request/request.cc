#include "client/cli/request/request.h"

#include <algorithm>
#include <initializer_list>
#include <iterator>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/cli/files/fold_file.h"
#include "client/cli/inputs/literal.h"
#include "client/cli/request/flag_values.h"
#include "client/cli/request/rounding.h"
#include "client/cli/usage.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold::cli {
namespace {

template <typename T>
absl::StatusOr<T> Choose(const std::string& text,
                         std::initializer_list<std::pair<const char*, T>> choices) {
  std::vector<const char*> names;
  for (const auto& [name, value] : choices) {
    if (text == name) return value;
    names.push_back(name);
  }
  return Invalid(Quoted(text), " is not one of ", absl::StrJoin(names, ", "));
}

absl::StatusOr<Ties> ParseTies(const std::string& text) {
  return Choose<Ties>(text, {{"first", Ties::kFirst}, {"last", Ties::kLast}});
}

absl::StatusOr<Order> ParseOrder(const std::string& text) {
  return Choose<Order>(text, {{"row", Order::kRowMajor},
                              {"column", Order::kColumnMajor},
                              {"C", Order::kRowMajor},
                              {"F", Order::kColumnMajor}});
}

absl::StatusOr<std::vector<int64_t>> ParseAxes(const std::string& text) {
  std::vector<int64_t> axes;
  if (text == "none") return axes;
  for (const absl::string_view axis : absl::StrSplit(text, ',')) {
    if (!absl::SimpleAtoi(axis, &axes.emplace_back())) {
      return Invalid(Quoted(text), " is neither integers such as 0,-1 nor the word none");
    }
  }
  return axes;
}

absl::StatusOr<std::vector<double>> ParseRange(const std::string& text) {
  WF_ASSIGN_OR_RETURN(std::vector<double> range, ParseReals(text));
  if (range.size() == 2) return range;
  return Invalid(Quoted(text), " is not LOW,HIGH");
}

// An unset shell variable must not turn a weighted result into a plain one.
absl::StatusOr<std::string> ParseWeights(const std::string& text) {
  if (text.empty()) return Invalid("it is empty; give an expression, such as y");
  return text;
}

// Sets `q`, or `q_list` if the text has commas or brackets.
absl::Status ParseQ(const FlagText& text, Reduction& options) {
  if (!text) return absl::OkStatus();
  const bool bracketed = text->starts_with('[') && text->ends_with(']');
  const std::string items = bracketed ? text->substr(1, text->size() - 2) : *text;
  WF_ASSIGN_OR_RETURN(std::vector<double> shares, Usage("--q", ParseReals(items)));
  if (bracketed || shares.size() > 1) {
    options.q_list = std::move(shares);
  } else {
    options.q = shares.front();
  }
  return absl::OkStatus();
}

absl::StatusOr<std::map<std::string, Scalar>> ParseParams(const std::vector<std::string>& texts) {
  std::map<std::string, Scalar> params;
  for (const std::string& text : texts) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos) return Invalid(Quoted(text), " is not NAME=NUMBER");
    const std::string name(absl::StripAsciiWhitespace(text.substr(0, equals)));
    WF_ASSIGN_OR_RETURN(const Scalar value, ParseScalar(text.substr(equals + 1)));
    if (!params.emplace(name, value).second) return Invalid(Quoted(name), " is given twice");
  }
  return params;
}

// The operation or label before a value's first colon, if there is one. An expression has a '?'
// before any colon, so it is never mistaken for one.
std::optional<std::string> TargetOf(const std::string& text) {
  const size_t end = text.find_first_of(":?");
  if (end == std::string::npos || text[end] == '?') return std::nullopt;
  return std::string(absl::StripAsciiWhitespace(text.substr(0, end)));
}

// Each of a flag's values is "TARGET:VALUE" or, for all other reductions, "VALUE". Gives the one
// for each reduction, if any: that of its label, else of its operation, else the plain one.
absl::StatusOr<std::vector<FlagText>> ValuesFor(const std::vector<Reduction>& reductions,
                                                const std::vector<std::string>& texts) {
  const auto operation = [](const Reduction& one) { return one.fold ? "fold" : one.op; };
  std::map<std::optional<std::string>, std::string> by_target;
  for (const std::string& text : texts) {
    const std::optional<std::string> target = TargetOf(text);
    const auto named = [&](const Reduction& one) {
      return operation(one) == target || (!one.label.empty() && one.label == target);
    };
    if (target && std::ranges::none_of(reductions, named)) {
      return Invalid(Quoted(*target), " is neither an operation nor a label of this command");
    }
    if (!by_target.emplace(target, target ? text.substr(text.find(':') + 1) : text).second) {
      return target ? Invalid("it is given twice for ", Quoted(*target))
                    : Invalid("it is given twice; start each with an operation, as in max:VALUE");
    }
  }
  std::vector<FlagText> values;
  for (const Reduction& reduction : reductions) {
    auto found = by_target.find(reduction.label);
    if (found == by_target.end()) found = by_target.find(operation(reduction));
    if (found == by_target.end()) found = by_target.find(std::nullopt);
    values.push_back(found == by_target.end() ? FlagText() : found->second);
  }
  return values;
}

// Sets what may differ between the reductions, which have their operations and labels.
absl::Status AddOwnFlags(const RequestFlags& flags, std::vector<Reduction>& reductions) {
  WF_ASSIGN_OR_RETURN(const auto maps, Usage("--map", ValuesFor(reductions, flags.map)));
  WF_ASSIGN_OR_RETURN(const auto filters, Usage("--where", ValuesFor(reductions, flags.where)));
  WF_ASSIGN_OR_RETURN(const auto types,
                      Usage("--out-dtype", ValuesFor(reductions, flags.out_dtype)));
  for (size_t k = 0; k < reductions.size(); ++k) {
    reductions[k].map = maps[k].value_or("");
    reductions[k].where = filters[k].value_or("");
    WF_RETURN_IF_ERROR(ParseFlag("--out-dtype", types[k], ParseDType, reductions[k].out_dtype));
  }
  return absl::OkStatus();
}

// One reduction for each OP, with the flags that every operation takes.
absl::StatusOr<std::vector<Reduction>> ParseReductions(const RequestFlags& flags) {
  Reduction shared{.skip_nan = flags.skip_nan};
  WF_ASSIGN_OR_RETURN(shared.params, Usage("--param", ParseParams(flags.params)));
  WF_RETURN_IF_ERROR(ParseFlag("--if-empty", flags.if_empty, ParseScalar, shared.if_empty));

  WF_ASSIGN_OR_RETURN(const auto operations, Usage("OP", ParseList(flags.operations)));
  std::vector<std::string> labels(operations.size());
  WF_RETURN_IF_ERROR(ParseFlag("--label", flags.labels, ParseList, labels));
  if (labels.size() != operations.size()) {
    return Usage("--label", Invalid("give one label for each operation: ", operations.size(),
                                    ", not ", labels.size()));
  }

  std::vector<Reduction> reductions(operations.size(), shared);
  for (size_t k = 0; k < operations.size(); ++k) {
    reductions[k].label = labels[k];
    if (operations[k].starts_with('@')) {
      WF_ASSIGN_OR_RETURN(reductions[k].fold, ReadFoldFile(operations[k].substr(1)));
    } else {
      reductions[k].op = operations[k];
    }
  }
  WF_RETURN_IF_ERROR(AddOwnFlags(flags, reductions));
  return reductions;
}

// The options that only some operations take, in an otherwise empty reduction.
absl::StatusOr<Reduction> ParseOptions(const RequestFlags& flags,
                                       const std::vector<Scalar>& edges) {
  Reduction options = {
      .reproducible = flags.reproducible, .smallest = flags.smallest, .fast = flags.fast};
  // `exact_edges` only where it is needed, since older servers lack it.
  if (std::ranges::all_of(edges, FitsDouble)) {
    std::ranges::transform(edges, std::back_inserter(options.edges), ToDouble);
  } else {
    options.exact_edges = edges;
  }
  WF_RETURN_IF_ERROR(ParseFlag("--weights", flags.weights, ParseWeights, options.weights));
  WF_RETURN_IF_ERROR(ParseFlag("--initial", flags.initial, ParseScalar, options.initial));
  WF_RETURN_IF_ERROR(ParseFlag("--ddof", flags.ddof, ParseReal, options.ddof));
  WF_RETURN_IF_ERROR(ParseFlag("--p", flags.p, ParseReal, options.p));
  WF_RETURN_IF_ERROR(ParseFlag("--eps", flags.eps, ParseReal, options.eps));
  WF_RETURN_IF_ERROR(ParseFlag("--ties", flags.ties, ParseTies, options.ties));
  WF_RETURN_IF_ERROR(ParseFlag("--k", flags.k, ParseExtent, options.k));
  WF_RETURN_IF_ERROR(ParseFlag("--bins", flags.bins, ParseExtent, options.bins));
  WF_RETURN_IF_ERROR(ParseFlag("--range", flags.range, ParseRange, options.range));
  WF_RETURN_IF_ERROR(ParseQ(flags.q, options));
  WF_RETURN_IF_ERROR(ParseFlag("--method", flags.method, ParseQuantileMethod, options.method));
  WF_RETURN_IF_ERROR(
      ParseFlag("--relative-error", flags.relative_error, ParseReal, options.relative_error));
  WF_RETURN_IF_ERROR(Refuse({{"--edges", flags.edges && (flags.bins || flags.range)}},
                            "give it, or --bins and --range, and not both"));
  WF_RETURN_IF_ERROR(Refuse({{"--bins", flags.bins && !flags.range}}, "it needs --range"));
  WF_RETURN_IF_ERROR(Refuse({{"--range", flags.range && !flags.bins}}, "it needs --bins"));
  return options;
}

// One of those options. Its name is that in OperationInfo, and its flag has hyphens for
// underscores.
struct Option {
  template <typename T>
  Option(const char* option_name, T Reduction::* member)
      : name(option_name),
        given([member](const Reduction& options) { return options.*member != T(); }),
        copy([member](const Reduction& from, Reduction& to) { to.*member = from.*member; }) {}

  std::string name;
  std::function<bool(const Reduction&)> given;
  std::function<void(const Reduction&, Reduction&)> copy;
};

std::vector<Option> GivenOptions(const Reduction& options) {
  std::vector<Option> all = {{"weights", &Reduction::weights},
                             {"initial", &Reduction::initial},
                             {"ddof", &Reduction::ddof},
                             {"p", &Reduction::p},
                             {"eps", &Reduction::eps},
                             {"ties", &Reduction::ties},
                             {"reproducible", &Reduction::reproducible},
                             {"fast", &Reduction::fast},
                             {"k", &Reduction::k},
                             {"smallest", &Reduction::smallest},
                             {"edges", &Reduction::edges},
                             {"edges", &Reduction::exact_edges},
                             {"bins", &Reduction::bins},
                             {"range", &Reduction::range},
                             {"q", &Reduction::q},
                             {"q", &Reduction::q_list},
                             {"method", &Reduction::method},
                             {"relative_error", &Reduction::relative_error}};
  std::erase_if(all, [&](const Option& option) { return !option.given(options); });
  return all;
}

// The names of the operations that take the option.
std::vector<std::string> TakersOf(std::string_view option, const ServerInfo& info) {
  std::vector<std::string> takers;
  for (const OperationInfo& operation : info.operations) {
    if (std::ranges::count(operation.options, option) > 0) takers.push_back(operation.name);
  }
  return takers;
}

// Copies the option from `options` to each reduction that takes it.
absl::Status Distribute(const Option& option, const Reduction& options, const ServerInfo& info,
                        std::vector<Reduction>& reductions) {
  const std::vector<std::string> takers = TakersOf(option.name, info);
  const std::string flag = "--" + absl::StrReplaceAll(option.name, {{"_", "-"}});
  if (takers.empty()) return absl::FailedPreconditionError("this server is too old for " + flag);
  bool taken = false;
  for (Reduction& reduction : reductions) {
    // A misspelt operation takes anything, so that the server reports the real mistake.
    const bool unknown = !reduction.fold && std::ranges::count(info.operations, reduction.op,
                                                               &OperationInfo::name) == 0;
    if (unknown || std::ranges::count(takers, reduction.op) > 0) {
      option.copy(options, reduction);
      taken = true;
    }
  }
  if (taken) return absl::OkStatus();
  return Usage(flag, Invalid("none of the given operations takes it; it is for ",
                             absl::StrJoin(takers, ", ")));
}

}  // namespace

absl::StatusOr<ReduceSpec> BuildReduceSpec(
    const RequestFlags& flags, const std::function<absl::StatusOr<ServerInfo>()>& get_info,
    const std::vector<Scalar>& edges) {
  ReduceSpec spec{
      .keepdims = flags.keepdims,
      .tuning = {.threads_per_block = flags.threads_per_block, .split_blocks = flags.split_blocks}};
  WF_RETURN_IF_ERROR(ParseFlag("--axes", flags.axes, ParseAxes, spec.axes));
  WF_RETURN_IF_ERROR(ParseFlag("--order", flags.order, ParseOrder, spec.order));
  WF_RETURN_IF_ERROR(ParseFlag("--strategy", flags.strategy, ParseStrategy, spec.tuning.strategy));
  WF_ASSIGN_OR_RETURN(const Reduction options, ParseOptions(flags, edges));
  WF_ASSIGN_OR_RETURN(spec.reductions, ParseReductions(flags));
  const std::vector<Option> given = GivenOptions(options);
  if (given.empty()) return spec;

  WF_ASSIGN_OR_RETURN(const ServerInfo info, get_info());
  for (const Option& option : given) {
    WF_RETURN_IF_ERROR(Distribute(option, options, info, spec.reductions));
  }
  return spec;
}

absl::StatusOr<Listing> ParseListing(const FlagText& text) {
  if (!text) return Listing::kNone;
  return Usage("--listing", Choose<Listing>(*text, {{"source", Listing::kSource},
                                                    {"ptx", Listing::kPtx},
                                                    {"assembly", Listing::kAssembly}}));
}

}  // namespace warpfold::cli
