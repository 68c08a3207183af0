// The subcommands that take whole models.

#include <unistd.h>

#include <cstdlib>

#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/files/file_system.h"
#include "client/cli/models/diff.h"
#include "client/cli/models/inspect.h"
#include "client/cli/models/upload.h"
#include "client/cli/output/json_output.h"
#include "client/cli/output/model_text.h"
#include "client/cli/output/progress_line.h"
#include "client/cli/output/text_output.h"
#include "client/cli/request/destinations.h"
#include "client/cli/usage.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold::cli {
namespace {

bool UseColor() {
  const char* no_color = std::getenv("NO_COLOR");
  return isatty(STDOUT_FILENO) == 1 && (no_color == nullptr || *no_color == '\0');
}

absl::StatusOr<Model> LoadModel(const std::string& argument, const std::vector<std::string>& only) {
  const std::optional<TensorLocation> location = LocateTensor(argument);
  if (!location) return absl::NotFoundError(QuotedPath(argument) + ": no such file or directory");
  WF_ASSIGN_OR_RETURN(Model model, OpenModel(*location, only));
  PrintWarnings(model.warnings);
  return model;
}

// A mistyped glob must not pass a check.
absl::Status NothingMatches(const std::vector<std::string>& only) {
  return absl::NotFoundError(absl::StrCat("--only: no tensor's whole name matches ",
                                          Quoted(absl::StrJoin(only, " or ")),
                                          "; a * stands for any text"));
}

// Two tensors that were picked out are compared whatever their keys, under one name.
void PairChosenTensors(const DiffFlags& flags, Model& first, Model& second) {
  const auto has_key = [](const std::string& argument) {
    return LocateTensor(argument).value_or(TensorLocation()).key.has_value();
  };
  if (first.tensors.size() != 1 || second.tensors.size() != 1) return;
  std::string& a = first.tensors.front().key;
  std::string& b = second.tensors.front().key;
  if (a == b || !(has_key(flags.first) || has_key(flags.second))) return;
  absl::StrAppend(&a, " vs ", b);
  b = a;
}

// The model that `put` is to upload, or nothing if it is to upload one input.
absl::StatusOr<std::optional<Model>> ModelToPut(const PutFlags& flags) {
  const std::string& argument = *flags.input.tensors[0];
  const std::optional<TensorLocation> file = LocateFileInput(argument);
  const bool asked = !flags.only.empty() || flags.prefix;
  if (asked && flags.name) {
    return Usage("NAME", Invalid("it names one tensor, and --only and --prefix are for a model"));
  }
  if (!asked && (flags.name || !file || file->key)) return std::nullopt;
  WF_ASSIGN_OR_RETURN(Model model, LoadModel(argument, flags.only));
  if (!asked && model.plain_file && model.tensors.size() == 1) return std::nullopt;
  if (model.tensors.empty()) return NothingMatches(flags.only);
  return model;
}

}  // namespace

absl::StatusOr<Output> Commands::Run(const InspectFlags& flags) const {
  WF_ASSIGN_OR_RETURN(const auto column,
                      Usage("--sort", FindColumn(InspectionColumns(), flags.report.sort)));
  WF_ASSIGN_OR_RETURN(const Model model, LoadModel(flags.model, flags.report.only));
  if (model.tensors.empty()) return NothingMatches(flags.report.only);
  WF_ASSIGN_OR_RETURN(Inspection inspection, Inspect(client_, model, call_));
  SortByColumn(column, inspection.tensors);
  return Output(flags.report.json ? ToJson(inspection) : ToText(inspection, UseColor()),
                flags.report.check ? CheckFinite(inspection) : absl::OkStatus());
}

absl::StatusOr<Output> Commands::Run(const DiffFlags& flags) const {
  WF_ASSIGN_OR_RETURN(const auto column,
                      Usage("--sort", FindColumn(ComparisonColumns(), flags.report.sort)));
  WF_ASSIGN_OR_RETURN(Model first, LoadModel(flags.first, flags.report.only));
  WF_ASSIGN_OR_RETURN(Model second, LoadModel(flags.second, flags.report.only));
  if (first.tensors.empty() && second.tensors.empty()) return NothingMatches(flags.report.only);
  StripPrefix(flags.prefix, first);
  StripPrefix(flags.prefix, second);
  PairChosenTensors(flags, first, second);
  WF_ASSIGN_OR_RETURN(Comparison comparison, Compare(client_, first, second, call_));
  SortByColumn(column, comparison.tensors);
  const bool failed = flags.report.check && !comparison.Equal();
  return Output(flags.report.json ? ToJson(comparison) : ToText(comparison, UseColor()),
                failed ? absl::FailedPreconditionError("the models differ") : absl::OkStatus());
}

absl::StatusOr<std::string> Commands::Run(const PutFlags& flags) const {
  WF_ASSIGN_OR_RETURN(const std::optional<Model> model, ModelToPut(flags));
  if (model) {
    WF_ASSIGN_OR_RETURN(const Destination destination, BuildModelDestination(flags));
    WF_ASSIGN_OR_RETURN(const Upload upload, PutModel(client_, *model, destination, call_));
    if (upload.tensors.empty()) {
      const auto& [name, reason] = upload.skipped.front();
      return Invalid("nothing was stored, since every tensor was skipped, such as ", Quoted(name),
                     ": ", reason);
    }
    return flags.json ? ToJson(upload) : ToText(upload);
  }
  WF_ASSIGN_OR_RETURN(const Destination destination,
                      BuildDestination(flags.name.value_or(""), flags.write, StatByName()));
  WF_ASSIGN_OR_RETURN(const auto inputs, LoadInputs(flags.input, StatByName()));
  WF_ASSIGN_OR_RETURN(const TensorInfo info,
                      PutInput(client_, inputs.front(), destination, ProgressLine().Watch(call_)));
  return flags.json ? ToJson(info) : ToText(info);
}

}  // namespace warpfold::cli
