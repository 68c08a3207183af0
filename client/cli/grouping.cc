#include "client/cli/grouping.h"

#include <utility>

#include "client/cli/flag_values.h"
#include "client/cli/usage.h"
#include "common/status.h"

namespace warpfold::cli {

void Grouping::AddTo(ReduceRequest& request, Operand operand) const {
  (num_groups ? request.groups : request.segments) = std::move(operand);
  request.num_groups = num_groups.value_or(0);
}

absl::StatusOr<std::optional<Grouping>> LoadGrouping(const RequestFlags& flags,
                                                     const Lookup& lookup) {
  if (!flags.input.tensors[0]) {
    WF_RETURN_IF_ERROR(RefuseGrouping(flags, "it describes X, which is not given"));
  }
  WF_RETURN_IF_ERROR(Refuse({{"--groups", flags.groups && flags.segments}},
                            "give --segments or --groups, and not both"));
  WF_RETURN_IF_ERROR(
      Refuse({{"--groups", flags.groups && !flags.num_groups}}, "it needs --num-groups"));
  WF_RETURN_IF_ERROR(
      Refuse({{"--num-groups", flags.num_groups && !flags.groups}}, "it needs --groups"));
  if (!flags.segments && !flags.groups) return std::nullopt;

  Grouping grouping;
  WF_RETURN_IF_ERROR(ParseFlag("--num-groups", flags.num_groups, ParseExtent, grouping.num_groups));
  WF_ASSIGN_OR_RETURN(grouping.keys, flags.groups
                                         ? LoadFlagInput("--groups", *flags.groups, lookup)
                                         : LoadFlagInput("--segments", *flags.segments, lookup));
  // A list with no numbers has no type of its own.
  Array& keys = grouping.keys.array;
  if (!grouping.keys.resident && keys.layout.shape == Shape{0}) keys.dtype = DType::kI64;
  return grouping;
}

absl::Status RefuseGrouping(const RequestFlags& flags, const char* why) {
  return Refuse({{"--segments", flags.segments.has_value()},
                 {"--groups", flags.groups.has_value()},
                 {"--num-groups", flags.num_groups.has_value()}},
                why);
}

}  // namespace warpfold::cli
