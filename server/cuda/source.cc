#include "server/cuda/source.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "server/cuda/pairs/pair_source.h"
#include "server/cuda/program_source.h"
#include "server/cuda/selection/ranking.h"
#include "server/cuda/tables/layout.h"
#include "server/fold/sample.h"

namespace warpfold::cuda {
namespace {

using absl::StrAppend;
using absl::StrCat;
using absl::Substitute;

constexpr KernelHeader kKernelHeaders[] = {
#include "kernel_headers.inc"
};

std::string StateFunction(const std::string& signature, const fold::Fold& fold,
                          const fold::Program& program) {
  return StructFunction("State", signature, fold, program);
}

// Each field has a word or two to itself, so that a state moves as whole words.
std::string StateType(const fold::Fold& fold) {
  std::string text = "  struct State {\n";
  for (int k = 0; const fold::Field& field : fold.fields()) {
    StrAppend(&text, "    alignas(", std::max(SizeOf(field.type), 4), ") ", Name(field.type),
              " field", k++, ";\n");
  }
  return text + "  };\n\n";
}

std::string TakeFunctions(const fold::Fold& fold, const Config& config) {
  std::string text;
  for (const int tile :
       std::set{1, config.along, std::min(config.along * config.unroll, config.tile)}) {
    const std::string signature = StrCat("Take(const Arguments& args, const Array<Element, ", tile,
                                         ">& tile, Indices index)");
    StrAppend(&text, "  template <typename Indices>\n",
              StateFunction(signature, fold, fold.Take(tile, kNarrowestBytes, config.f64)));
  }
  return text;
}

std::string FoldSteps(const fold::Fold& fold, const Config& config) {
  return StrCat(StateType(fold),
                StateFunction("Identity(const Arguments& args)", fold, fold.Identity()),
                TakeFunctions(fold, config),
                StateFunction("Combine(const Arguments& args, const State& a, const State& b)",
                              fold, fold.Combine()),
                FinishFunction("const State& a", fold, fold.Finish()));
}

// All that a kernel for tables needs in place of those steps.
std::string SampleStep(const fold::Fold& fold, const fold::Sample& sample) {
  const auto type = [&](int k) {
    return Name(sample.program.nodes[sample.program.results[k]].type);
  };
  return StrCat(
      Substitute(R"(  static constexpr bool kNarrow = $0;
  static constexpr bool kSmallest = $1;

  struct Sample {
    $2 value;
    $3 mark;
  };

)",
                 sample.narrow, sample.smallest, type(0), type(1)),
      StructFunction(
          "Sample",
          "Describe(const Arguments& args, const Array<Element, 1>& tile, Indexer<1> index)", fold,
          sample.program));
}

// Its params and outputs follow those of the table.
std::string CompanionSteps(const Task& task, const Config& config) {
  if (!task.companion) return "  using CompanionOrNone = NoCompanion;\n";
  return Substitute(R"(  struct CompanionFold {
  using Arguments = CompanionArguments;
  using Element = Fold::Element;
  static constexpr int kFirstParam = $0;
  static constexpr int kFirstOutput = $1;

$2$3  };
  using CompanionOrNone = Companion<Config, CompanionFold>;
)",
                    task.fold.params().size(), task.fold.outputs().size(), Helpers(*task.companion),
                    FoldSteps(*task.companion, config));
}

bool HasRanks(const Config& config) {
  return config.family == Family::kQuantileFinder || config.family == Family::kWideSelector;
}

bool HasTables(const Config& config) {
  return config.family == Family::kSelector || config.family == Family::kCounter ||
         config.family == Family::kWeigher || config.family == Family::kSketcher ||
         HasRanks(config);
}

}  // namespace

std::span<const KernelHeader> KernelHeaders() { return kKernelHeaders; }

std::string ConfigSource(const Config& config) {
  constexpr std::array kTeams = {"kThread", "kWarp", "kBlock", "kColumn"};
  constexpr std::array kAccesses = {"kPacked", "kShifted", "kBroadcast", "kStrided"};
  std::string text =
      StrCat("struct Config {\n  using Index = ", config.wide_index ? "i64" : "i32", ";\n");
  const auto constant = [&](const char* type, const absl::AlphaNum& name,
                            const absl::AlphaNum& value) {
    StrAppend(&text, "  static constexpr ", type, " ", name, " = ", value, ";\n");
  };
  constant("Team", "kTeam", StrCat("Team::", kTeams[static_cast<size_t>(config.team)]));
  constant("bool", "kSplit", config.split ? "true" : "false");
  constant("bool", "kPaced", config.paced ? "true" : "false");
  constant("int", "kThreads", config.threads);
  constant("int", "kLeastBlocks", config.least_blocks);
  constant("int", "kAlong", config.along);
  constant("int", "kAcross", config.across);
  constant("int", "kUnroll", config.unroll);
  constant("int", "kTail", config.tail);
  constant("int", "kTile", config.tile);
  constant("int", "kExtent", config.extent);
  constant("int", "kKeptLoops", config.kept_loops);
  constant("int", "kReducedLoops", config.reduced_loops);
  if (config.family == Family::kReducer) {
    constexpr std::array kBufferings = {"kNone", "kBatch", "kStep"};
    constant("Buffering", "kBuffering",
             StrCat("Buffering::", kBufferings[static_cast<size_t>(config.buffering)]));
    constant("bool", "kMaySwizzle", config.may_swizzle ? "true" : "false");
  }
  if (config.family == Family::kScatterer) {
    constant("int", "kGroupBits", config.group_bits);
    StrAppend(&text, "  using Id = ", Name(config.id_type), ";\n");
  }
  for (int k = 0; const Access access : config.access) {
    constant("Access", StrCat("kAccess", k++),
             StrCat("Access::", kAccesses[static_cast<size_t>(access)]));
  }
  if (HasTables(config)) {
    constant("bool", "kCut", config.cut ? "true" : "false");
    constant("bool", "kRagged", config.ragged ? "true" : "false");
    constant("bool", "kMayNarrow", config.narrow ? "true" : "false");
    constant("bool", "kCountsBytes", config.counts_bytes ? "true" : "false");
    constant("bool", "kHasCompanion", config.has_companion ? "true" : "false");
    constant("int", "kCapacity", config.capacity);
    constant("int", "kSharedStarts", config.shared_starts);
  }
  if (config.family == Family::kPairReducer) {
    constant("unsigned", "kRowInputs", config.row_inputs);
    constant("int", "kRowsEach", config.rows_each);
    constant("int", "kQueriesEach", config.queries_each);
    constant("int", "kStageDepth", config.stage_depth);
    constant("int", "kChainLength", fold::kChainLength);
  }
  if (HasRanks(config)) {
    constant("bool", "kStaged", config.staged ? "true" : "false");
    constant("bool", "kRankNotes", config.family == Family::kWideSelector ? "true" : "false");
  }
  if (config.family == Family::kWeigher) {
    constant("int", "kWords", config.sums.words);
    constant("int", "kLowest", config.sums.lowest);
    constant("int", "kWindow", TableLayout::kWindowLimbs);
  }
  return text + "};\n";
}

std::string KernelSource(const Task& task, Config config, const std::string& name) {
  const fold::Fold& fold = task.fold;
  constexpr std::array<std::pair<const char*, const char*>, 10> kFamilies = {
      {{"Reducer", "reduce"},
       {"RunReducer", "runs"},
       {"Selector", "select"},
       {"Counter", "count"},
       {"Weigher", "weigh"},
       {"Scatterer", "scatter"},
       {"QuantileFinder", "quantile"},
       {"WideSelector", "wide_top"},
       {"Sketcher", "sketch"},
       {"PairReducer", "pairs"}}};
  const auto [family, header] = kFamilies[static_cast<size_t>(config.family)];
  std::string body = Helpers(fold);
  if (config.family != Family::kPairReducer) {
    body += ElementAndLoad(fold, kAllInputs, config.buffering != Buffering::kNone);
  }
  if (config.family == Family::kPairReducer) {
    body += PairSteps(fold, config.row_inputs);
  } else if (config.family == Family::kQuantileFinder) {
    body += SampleStep(fold, QuantileSample(fold)) + CompanionSteps(task, config);
  } else if (HasTables(config)) {
    const auto kind =
        config.family == Family::kSelector ? fold::Table::kSelection : fold::Table::kHistogram;
    const fold::Sample sample =
        config.narrow ? fold::NarrowestSample(fold, kind) : fold::WideSample(fold);
    // A launch is chosen too often to look into the fold. If a map widens the elements after all,
    // the kernel needs more registers than were planned.
    if (config.narrow && !sample.narrow) config.least_blocks = 1;
    body += SampleStep(fold, sample) + CompanionSteps(task, config);
  } else {
    body += FoldSteps(fold, config);
  }
  const size_t outputs =
      fold.outputs().size() + (task.companion ? task.companion->outputs().size() : 0);
  const size_t params =
      fold.params().size() + (task.companion ? task.companion->params().size() : 0);
  return Substitute(R"($6#include "$8.cuh"

namespace warpfold::kernel {

$0
using Arguments = Parameters<$1, $2, $3, Config::kKeptLoops, Config::kReducedLoops>;

struct Fold {
$4};

}  // namespace warpfold::kernel

using namespace warpfold::kernel;

extern "C" __global__ void __launch_bounds__(Config::kThreads, Config::kLeastBlocks)
$5(const __grid_constant__ Arguments args) {
  $7<Config, Fold, Arguments>(args).Run();
}
)",
                    ConfigSource(config), fold.inputs().size(), outputs, params, body, name,
                    fold.sprawling() ? "#define WF_SPRAWLING\n" : "", family, header);
}

}  // namespace warpfold::cuda
