#include "client/cli/command_line.h"

#include <CLI/CLI.hpp>
#include <memory>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "common/status.h"

namespace warpfold::cli {
namespace {

// CLI11's own conversion would take an empty argument for an absent one.
CLI::Option* AddText(CLI::App& app, const char* name, const char* type, FlagText& target,
                     const char* help) {
  const auto store = [&target](const std::string& text) { target = text; };
  return app.add_option_function<std::string>(name, store, help)->type_name(type);
}

// A flag that may be repeated, with one value each time.
CLI::Option* AddTexts(CLI::App& app, const char* name, const char* type,
                      std::vector<std::string>& target, const char* help) {
  // CLI11 would split a value in brackets, such as the glob [a,b], if the target were the vector.
  const auto store = [&target](const CLI::results_t& texts) {
    target = texts;
    return true;
  };
  return app.add_option(name, store, help)->type_name(type)->take_all();
}

void AddConnectionFlags(CLI::App& app, ConnectionFlags& flags) {
  app.add_option("--server", flags.server, "HOST:PORT or unix:PATH")
      ->type_name("ADDRESS")
      ->capture_default_str();
  AddText(app, "--timeout", "SECONDS", flags.timeout, "Give up on a call after this long");

  // Empty values are refused, so that an unset shell variable cannot turn off TLS or the token.
  const auto add = [&app](const char* name, const char* type, std::string& target,
                          const char* help) {
    return app.add_option(name, target, help)->type_name(type)->check([](const std::string& text) {
      return text.empty() ? "it is empty" : "";
    });
  };
  add("--token-file", "FILE", flags.token_file, "Send this file's first token with each call");
  app.add_flag("--tls", flags.tls, "Connect by TLS; each --tls-* flag implies it");
  add("--tls-ca", "FILE", flags.tls_ca,
      "Who may sign the server's certificate; default: the system's CAs");
  CLI::Option* certificate =
      add("--tls-client-cert", "FILE", flags.tls_client_cert, "A certificate for mutual TLS");
  CLI::Option* key = add("--tls-client-key", "FILE", flags.tls_client_key, "Its private key");
  certificate->needs(key);
  key->needs(certificate);
  add("--tls-server-name", "NAME", flags.tls_server_name,
      "What the server's certificate must name; default: HOST");
}

constexpr const char* kInputHelp = "a.npy, a.npz:KEY, a.safetensors:KEY, @NAME or '[[1,2],[3,4]]'";
constexpr const char* kModelHelp = "A .safetensors, .npz or .safetensors.index.json, or its folder";
constexpr const char* kOnlyHelp = "Only tensors whose names match, as in '*.bias'; may be repeated";
constexpr const char* kIdHelp = "Fail unless the running state has this id, which stat shows";
constexpr const char* kPersistHelp = "Keep it on disk too, so that it survives a restart";

void AddInputFlags(CLI::App& app, InputFlags& flags) {
  AddText(app, "--dtype", "TYPE", flags.dtype, "The type of literal inputs");
  AddText(app, "--view", "INDEX", flags.view, "Slice X as NumPy would, as in '::-1,1:3'");
}

void AddWriteFlags(CLI::App& app, WriteFlags& flags) {
  app.add_flag("--write", flags.write, "Overwrite the elements of the resident tensor");
  app.add_flag("--add", flags.add, "Add to the elements of the resident tensor");
  app.add_flag("--append", flags.append, "Add rows to the resident tensor, within its capacity");
  AddText(app, "--at", "INDEX", flags.at, "The view of it to write or add to");
  AddText(app, "--if-version", "N", flags.if_version,
          "Fail unless it has this version; 0 means that it must not exist");
  AddText(app, "--ttl", "SECONDS", flags.ttl, "Drop a new tensor after this long");
  // Not --device, whose variable the server reads with other values.
  AddText(app, "--on-device", "NAME", flags.on_device, "Where a new tensor lives, such as cuda:1");
  AddText(app, "--capacity", "ROWS", flags.capacity, "The first extent that appends can reach");
  app.add_flag("--persist", flags.persist, kPersistHelp);
}

void AddKeyFlags(CLI::App& app, RequestFlags& flags) {
  AddText(app, "--segments", "INPUT", flags.segments,
          "n + 1 offsets that cut the one reduced axis into n results");
  AddText(app, "--groups", "INPUT", flags.groups,
          "An id, or -1 for none, for each position of the reduced axes; each id gets a result");
}

// All of a request but its inputs.
void AddSpecFlags(CLI::App& app, RequestFlags& flags) {
  app.add_option("OP", flags.operations, "Operations or @fold.json files, separated by commas")
      ->type_name("")
      ->required();
  AddText(app, "--axes", "LIST", flags.axes, "Axes to reduce, such as 0,-1 or none; default: all");
  app.add_flag("--keepdims", flags.keepdims, "Keep reduced axes, with extent 1");
  AddText(app, "--order", "row|column", flags.order, "The memory order of the results");
  AddKeyFlags(app, flags);
  AddText(app, "--num-groups", "N", flags.num_groups,
          "The ids are below N; default: the greatest plus one");

  AddTexts(app, "--map", "[OP:]EXPR", flags.map,
           "Reduce this in place of x; after an operation or a label, only in that one");
  AddTexts(app, "--where", "[OP:]EXPR", flags.where, "Take only elements for which this holds");
  app.add_option("--param", flags.params, "A named number for the expressions; may be repeated")
      ->type_name("NAME=NUMBER")
      ->allow_extra_args(false)
      ->delimiter(',');
  app.add_flag("--skip-nan", flags.skip_nan, "Leave out NaNs");
  AddTexts(app, "--out-dtype", "[OP:]TYPE", flags.out_dtype, "The type of the results");
  AddText(app, "--label", "LIST", flags.labels, "A name for each result");
  AddText(app, "--if-empty", "NUMBER", flags.if_empty, "The result of a slice without elements");

  AddText(app, "--weights", "EXPR", flags.weights, "The weight of each element, such as y");
  AddText(app, "--initial", "NUMBER", flags.initial, "One more value, folded in once");
  AddText(app, "--ddof", "NUMBER", flags.ddof, "Subtracted from the count in var and std");
  AddText(app, "--p", "NUMBER", flags.p, "The exponent of norm_p");
  AddText(app, "--eps", "NUMBER", flags.eps, "The tolerance of all_close");
  AddText(app, "--ties", "first|last", flags.ties, "Which index wins among equal values");
  app.add_flag("--reproducible", flags.reproducible,
               "Sum to the same bits on every device, in any order and any shards");
  app.add_flag("--fast", flags.fast, "Let sums of f32 and narrower terms add in f32");
  AddText(app, "--k", "N", flags.k, "How many elements topk and argtopk select");
  app.add_flag("--smallest", flags.smallest, "Select the least elements, and not the greatest");
  AddText(app, "--edges", "INPUT", flags.edges, "The rising edges of a histogram's bins");
  AddText(app, "--bins", "N", flags.bins, "Or so many even bins, over --range");
  AddText(app, "--range", "LOW,HIGH", flags.range, "The lowest and the highest edge");
  AddText(app, "--q", "SHARES", flags.q,
          "The quantile, from 0 to 1; a list such as 0.5,0.99 or [0.5] adds a last axis");
  AddText(app, "--method", "NAME", flags.method,
          "For a quantile between two elements: linear, lower, higher, nearest or midpoint");
  AddText(app, "--relative-error", "SHARE", flags.relative_error,
          "Estimate medians and quantiles to within this, by a sketch that streams and merges");

  AddText(app, "--strategy", "NAME", flags.strategy,
          "auto or pairs, or for CUDA thread, warp, block, column or split");
  app.add_option("--threads-per-block", flags.threads_per_block,
                 "CUDA: a power of two from 32 to 1024");
  app.add_option("--split-blocks", flags.split_blocks, "CUDA: blocks for each output of split");
}

void AddInputs(CLI::App& app, InputFlags& flags) {
  AddText(app, "X", "", flags.tensors[0], kInputHelp);
  AddText(app, "Y", "", flags.tensors[1], "A second input, broadcast with the first");
  AddText(app, "Z", "", flags.tensors[2], "A third input");
  AddInputFlags(app, flags);
}

void AddRequestFlags(CLI::App& app, RequestFlags& flags) {
  AddSpecFlags(app, flags);
  AddInputs(app, flags.input);
}

void AddThen(CLI::App& app, RequestFlags& flags) {
  const auto parse = [&flags](const std::string& text) {
    const auto then = std::make_shared<RequestFlags>();
    CLI::App nested;
    nested.set_help_flag();
    AddSpecFlags(nested, *then);
    try {
      nested.parse(text);
    } catch (const CLI::ParseError& error) {
      throw CLI::ValidationError("--then", error.what());
    }
    flags.then = then;
  };
  app.add_option_function<std::string>(
         "--then", parse, "Reduce the results again, tile by tile, as in 'topk --k 5 --axes=1'")
      ->type_name("'OP FLAGS'");
}

CLI::App* AddReduce(CLI::App& parent, ReduceFlags& flags) {
  CLI::App* app = parent.add_subcommand("reduce", "Reduce tensors");
  AddRequestFlags(*app, flags.request);
  AddThen(*app, flags.request);
  AddText(*app, "--store", "LIST", flags.store, "A resident tensor for each result");
  AddWriteFlags(*app, flags.write);

  app->add_flag("--partial", flags.partial, "Give the unfinished state; needs -o or --store");
  app->add_option("--merge", flags.merge, "Partial states to fold in; X may then be left out")
      ->type_name("STATE");
  AddText(*app, "--origin", "LIST", flags.origin, "Where the inputs start in a larger whole");
  AddText(*app, "--whole-shape", "LIST", flags.whole_shape, "The shape of that whole");
  AddText(*app, "--running", "NAME", flags.running,
          "A state on the server to fold into; without X it is only read");
  app->add_flag("--reset", flags.reset, "Empty the running state once the results are taken");
  AddText(*app, "--if-id", "N", flags.if_id, kIdHelp);

  AddText(*app, "--quantiles", "LIST", flags.quantiles,
          "Give these approximate quantiles, such as 0.5,0.99, in place of a histogram's counts");
  AddText(*app, "-o,--output", "FILE", flags.output, "Save the results as .npy or .npz");
  app->add_flag("--report", flags.report, "Also print the device, strategy and stage times");
  app->add_flag("--json", flags.json, "Print the results and the report as JSON");
  return app;
}

CLI::App* AddExplain(CLI::App& parent, ExplainFlags& flags) {
  CLI::App* app = parent.add_subcommand(
      "explain", "Show how a reduction would run; an input may be a type, as in 'f32[64,64]'");
  AddRequestFlags(*app, flags.request);
  app->get_option("X")->required();
  AddThen(*app, flags.request);
  // These three take what reduce's flags take, since they share its environment variables.
  app->add_flag("--partial", flags.partial, "The request gives the unfinished state");
  app->add_option("--merge", flags.merge, "It folds in these states; only their number matters")
      ->type_name("STATE");
  AddText(*app, "--running", "NAME", flags.running,
          "It folds into a running state that exists; the name does not matter");
  app->add_flag("--streamed", flags.streamed, "Its inputs arrive in chunks, as large files do");
  app->add_option("--arch", flags.arch, "cpu, or sm_90 and the like; default: the server's own")
      ->type_name("NAME");
  AddText(*app, "--listing", "KIND", flags.listing, "Print the kernel's source, ptx or assembly");
  app->add_flag("--compile", flags.compile, "Leave the kernels in the server's cache");
  app->add_flag("--json", flags.json, "Print JSON");
  return app;
}

void AddReportFlags(CLI::App& app, ReportFlags& flags, const char* columns, const char* check) {
  AddTexts(app, "--only", "GLOB", flags.only, kOnlyHelp);
  app.add_option("--sort", flags.sort, columns)->type_name("COLUMN");
  app.add_flag("--check", flags.check, check);
  app.add_flag("--json", flags.json, "Print JSON");
}

CLI::App* AddInspect(CLI::App& parent, InspectFlags& flags) {
  CLI::App* app = parent.add_subcommand("inspect", "Give the statistics of each tensor of a model");
  app->add_option("MODEL", flags.model, kModelHelp)->type_name("")->required();
  AddReportFlags(*app, flags.report, "name, size, nan, inf, zeros, min, max, mean, std or outlier",
                 "Exit with 1 if any value is not finite");
  return app;
}

CLI::App* AddDiff(CLI::App& parent, DiffFlags& flags) {
  CLI::App* app = parent.add_subcommand("diff", "Compare two models, tensor by tensor");
  app->add_option("FIRST", flags.first, kModelHelp)->type_name("")->required();
  app->add_option("SECOND", flags.second, "Another")->type_name("")->required();
  app->add_option("--prefix", flags.prefix, "Ignore this at the start of names, as in 'module.'");
  AddReportFlags(*app, flags.report,
                 "name, size, changed, max_difference, relative_error or cosine",
                 "Exit with 1 if they differ");
  return app;
}

CLI::App* AddRunning(CLI::App& parent, RunningFlags& flags) {
  CLI::App* app = parent.add_subcommand(
      "running", "Read a running state that exists, or feed it X; the server knows its operations");
  app->add_option("NAME", flags.name, "As given to reduce --running")->type_name("")->required();
  AddInputs(*app, flags.request.input);
  AddKeyFlags(*app, flags.request);
  app->add_flag("--reset", flags.reset, "Empty it once the results are taken");
  AddText(*app, "--if-id", "N", flags.if_id, kIdHelp);
  AddText(*app, "--if-version", "N", flags.if_version, "Fail unless it has this version");
  AddText(*app, "-o,--output", "FILE", flags.output, "Save the results as .npy or .npz");
  app->add_flag("--json", flags.json, "Print JSON");
  return app;
}

CLI::App* AddSearch(CLI::App& parent, SearchFlags& flags) {
  CLI::App* app = parent.add_subcommand("search", "Find the rows that best match each query");
  AddText(*app, "X", "", flags.input.tensors[0], kInputHelp)->required();
  AddText(*app, "QUERIES", "", flags.input.tensors[1], "One query, or one in each row")->required();
  AddInputFlags(*app, flags.input);
  AddText(*app, "--k", "N", flags.k, "How many rows for each query; default: 10");
  AddText(*app, "--metric", "NAME", flags.metric,
          "dot, the default; cosine, euclidean or manhattan");
  AddText(*app, "--mask", "INPUT", flags.mask,
          "An entry for each row; those with a 0 are left out");
  app->add_flag("--fast", flags.fast, "Let the scores add up in f32");
  AddText(*app, "-o,--output", "FILE", flags.output, "Save the scores and the indices as .npz");
  app->add_flag("--json", flags.json, "Print JSON");
  return app;
}

CLI::App* AddTake(CLI::App& parent, TakeFlags& flags) {
  CLI::App* app = parent.add_subcommand("take", "Give the rows that have these indices");
  AddText(*app, "X", "", flags.input.tensors[0], kInputHelp)->required();
  app->add_option("INDICES", flags.indices, "Integers, as an input")->type_name("")->required();
  AddInputFlags(*app, flags.input);
  AddText(*app, "--store", "NAME", flags.store, "A resident tensor for the rows");
  app->add_flag("--persist", flags.persist, kPersistHelp);
  AddText(*app, "-o,--output", "FILE", flags.output, "Save the rows as .npy or .npz");
  app->add_flag("--json", flags.json, "Print JSON");
  return app;
}

CLI::App* AddPut(CLI::App& parent, PutFlags& flags) {
  CLI::App* app = parent.add_subcommand("put", "Upload a tensor or a model, or write to a tensor");
  AddText(*app, "X", "", flags.input.tensors[0], kInputHelp)->required();
  AddText(*app, "NAME", "", flags.name, "The resident tensor; default: a name that is not in use");
  AddInputFlags(*app, flags.input);
  AddWriteFlags(*app, flags.write);
  AddTexts(*app, "--only", "GLOB", flags.only, kOnlyHelp);
  AddText(*app, "--prefix", "TEXT", flags.prefix, "Goes before the name of each tensor of a model");
  app->add_flag("--json", flags.json, "Print JSON");
  return app;
}

CLI::App* AddGet(CLI::App& parent, GetFlags& flags) {
  CLI::App* app = parent.add_subcommand("get", "Print or save a resident tensor");
  app->add_option("NAME", flags.name, "The resident tensor")->type_name("")->required();
  AddText(*app, "--view", "INDEX", flags.view, "Slice it as NumPy would, as in '::-1,1:3'");
  AddText(*app, "-o,--output", "FILE", flags.output, "Save it as .npy or .safetensors");
  app->add_flag("--json", flags.json, "Print JSON");
  return app;
}

CLI::App* AddList(CLI::App& parent, ListFlags& flags) {
  CLI::App* app = parent.add_subcommand("ls", "List resident tensors");
  app->add_option("PREFIX", flags.prefix, "Only names that start with this")->type_name("");
  app->add_flag("--json", flags.json, "Print JSON");
  return app;
}

CLI::App* AddStat(CLI::App& parent, StatFlags& flags) {
  CLI::App* app = parent.add_subcommand("stat", "Describe a resident tensor or a running state");
  app->add_option("NAME", flags.name, "The resident tensor")->type_name("")->required();
  app->add_flag("--json", flags.json, "Print JSON");
  return app;
}

CLI::App* AddRemove(CLI::App& parent, RemoveFlags& flags) {
  CLI::App* app = parent.add_subcommand("rm", "Drop resident tensors");
  app->add_option("NAME", flags.names, "The resident tensors")->type_name("")->required();
  AddText(*app, "--if-version", "N", flags.if_version, "Fail unless it has this version");
  return app;
}

CLI::App* AddRegions(CLI::App& parent, RegionsFlags& flags) {
  CLI::App* app = parent.add_subcommand("regions", "List the server's regions of shared memory");
  app->add_flag("--json", flags.json, "Print JSON");
  return app;
}

CLI::App* AddBench(CLI::App& parent, BenchFlags& flags) {
  CLI::App* app = parent.add_subcommand(
      "bench", "Time one request under load; an input may be a type, as in 'f32[1024]'");
  AddRequestFlags(*app, flags.request);
  app->get_option("X")->required();
  app->add_option("--concurrency", flags.concurrency,
                  "Calls in flight; default: 1, or up to 64 with --rate")
      ->check(CLI::Range(1, 4096));
  AddText(*app, "--rate", "N", flags.rate,
          "Start this many calls a second, however long they take");
  AddText(*app, "--duration", "SECONDS", flags.duration, "How long to run; default: 5");
  app->add_option("--calls", flags.calls, "Stop after this many")->check(CLI::PositiveNumber);
  app->add_flag("--resident", flags.resident, "Upload the inputs once, and drop them at the end");
  app->add_flag("--discard", flags.discard, "Leave the results on the server");
  app->add_flag("--json", flags.json, "Print JSON");
  return app;
}

CLI::App* AddInfo(CLI::App& parent, InfoFlags& flags) {
  CLI::App* app =
      parent.add_subcommand("info", "List the server's devices, budgets and operations");
  app->add_flag("--json", flags.json, "Print JSON");
  return app;
}

CLI::App* AddHealth(CLI::App& parent, HealthFlags& flags) {
  CLI::App* app = parent.add_subcommand("health", "Succeed if the server is ready for work");
  app->add_flag("--liveness", flags.liveness, "Succeed also while it starts or drains");
  return app;
}

// Lets WARPFOLD_SKIP_NAN stand for --skip-nan, and so on.
void BindEnvironment(CLI::App& app) {
  for (CLI::Option* option : app.get_options()) {
    if (!option->nonpositional() || option == app.get_help_ptr() ||
        option == app.get_version_ptr()) {
      continue;
    }
    const std::string name = absl::StrReplaceAll(option->get_lnames().front(), {{"-", "_"}});
    option->envname("WARPFOLD_" + absl::AsciiStrToUpper(name));
  }
  for (CLI::App* command : app.get_subcommands(/*filter=*/{})) BindEnvironment(*command);
}

// No two subcommands share storage: CLI11 applies the environment to those not chosen, too.
template <typename Flags>
void AddCommand(CLI::App& parent, CLI::App* (*add)(CLI::App&, Flags&), Command& chosen) {
  const auto flags = std::make_shared<Flags>();
  add(parent, *flags)->callback([flags, &chosen] { chosen = *flags; });
}

}  // namespace

absl::StatusOr<std::optional<CommandLine>> ParseCommandLine(int argc, char** argv) {
  CLI::App app("The command-line client of Warpfold, which reduces tensors.", "warpfold");
  app.set_version_flag("--version", WARPFOLD_VERSION);
  app.require_subcommand(/*min=*/0, /*max=*/1)->fallthrough();
  app.footer("These options may come before or after the subcommand.");

  CommandLine line;
  AddConnectionFlags(app, line.connection);
  const auto add = [&](auto... commands) { (AddCommand(app, commands, line.command), ...); };
  add(AddReduce, AddExplain, AddInspect, AddDiff, AddSearch, AddTake, AddRunning, AddPut, AddGet,
      AddList, AddStat, AddRemove, AddRegions, AddBench, AddInfo, AddHealth);
  BindEnvironment(app);

  try {
    app.parse(argc, argv);
    // Checked here rather than by CLI11, so that a misspelt subcommand is reported as such.
    if (app.get_subcommands().empty()) throw CLI::RequiredError::Subcommand(1);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    return Invalid(error.what(), "; see --help");
  }
  return line;
}

}  // namespace warpfold::cli
