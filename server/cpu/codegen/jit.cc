#include "server/cpu/codegen/jit.h"

#include <llvm/Config/llvm-config.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/TargetParser/Host.h>

#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "common/status.h"
#include "server/cpu/codegen/codegen.h"

namespace warpfold::cpu {
namespace {

absl::Status ToStatus(llvm::Error error) {
  if (!error) return absl::OkStatus();
  return absl::InternalError("LLVM: " + llvm::toString(std::move(error)));
}

template <typename T>
absl::StatusOr<T> ToStatusOr(llvm::Expected<T> expected) {
  if (!expected) return ToStatus(expected.takeError());
  return std::move(*expected);
}

absl::StatusOr<llvm::orc::JITTargetMachineBuilder> HostTarget() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
  });
  WF_ASSIGN_OR_RETURN(auto target, ToStatusOr(llvm::orc::JITTargetMachineBuilder::detectHost()));
  target.setRelocationModel(llvm::Reloc::PIC_).setCodeModel(llvm::CodeModel::Small);
  target.getOptions().AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return target;
}

// The IR is written as it should run, in vectors and unrolled tiles, so it goes straight to the
// code generator. Without `type`, the result is the IR itself.
absl::StatusOr<std::string> Compile(const Task& task, const Variant& variant,
                                    std::optional<llvm::CodeGenFileType> type) {
  WF_ASSIGN_OR_RETURN(auto target, HostTarget());
  if (task.fold.sprawling()) target.setCodeGenOptLevel(llvm::CodeGenOptLevel::None);
  WF_ASSIGN_OR_RETURN(const auto machine, ToStatusOr(target.createTargetMachine()));
  llvm::LLVMContext context;
  llvm::Module module("warpfold", context);
#if LLVM_VERSION_MAJOR >= 21
  module.setTargetTriple(machine->getTargetTriple());
#else
  module.setTargetTriple(machine->getTargetTriple().str());
#endif
  module.setDataLayout(machine->createDataLayout());
  GenerateSteps(task.fold, variant, module);
  if (task.companion) {
    GenerateSteps(*task.companion, CompanionVariant(*task.companion, variant), module);
  }

  llvm::SmallString<0> output;
  llvm::raw_svector_ostream stream(output);
  if (llvm::verifyModule(module, &stream)) {
    return absl::InternalError("generated invalid IR: " + output.str().str());
  }
  if (type) {
    llvm::legacy::PassManager passes;
    if (machine->addPassesToEmitFile(passes, stream, nullptr, *type)) {
      return absl::InternalError("LLVM cannot generate code for this CPU");
    }
    passes.run(module);
  } else {
    module.print(stream, nullptr);
  }
  return output.str().str();
}

// A kernel in a library of its own, so that it can be unloaded alone.
class LinkedKernel : public CpuKernel {
 public:
  explicit LinkedKernel(llvm::orc::JITDylib& library) : library_(library) {}
  ~LinkedKernel() override {
    llvm::orc::ExecutionSession& session = library_.getExecutionSession();
    llvm::consumeError(session.removeJITDylib(library_));
  }

 private:
  llvm::orc::JITDylib& library_;
};

}  // namespace

struct Jit::Linker {
  std::unique_ptr<llvm::orc::LLJIT> jit;
  std::atomic<uint64_t> libraries = 0;
};

absl::StatusOr<std::unique_ptr<Jit>> Jit::Create() {
  WF_ASSIGN_OR_RETURN(auto target, HostTarget());
  auto linker = std::make_unique<Linker>();
  llvm::orc::LLJITBuilder builder;
  builder.setJITTargetMachineBuilder(std::move(target))
      .setPlatformSetUp(llvm::orc::setUpInactivePlatform);
  WF_ASSIGN_OR_RETURN(linker->jit, ToStatusOr(builder.create()));
  return std::unique_ptr<Jit>(new Jit(std::move(linker)));
}

Jit::Jit(std::unique_ptr<Linker> linker) : linker_(std::move(linker)) {}

Jit::~Jit() = default;

absl::StatusOr<std::shared_ptr<const Kernel>> Jit::Load(const Task& task, const Variant& variant) {
  WF_ASSIGN_OR_RETURN(const std::string object,
                      Compile(task, variant, llvm::CodeGenFileType::ObjectFile));

  llvm::orc::LLJIT& jit = *linker_->jit;
  llvm::orc::JITDylib& library =
      jit.getExecutionSession().createBareJITDylib(std::to_string(linker_->libraries++));
  auto kernel = std::make_shared<LinkedKernel>(library);
  library.addToLinkOrder(*jit.getProcessSymbolsJITDylib());
  WF_RETURN_IF_ERROR(
      ToStatus(jit.addObjectFile(library, llvm::MemoryBuffer::getMemBufferCopy(object))));
  using Named = std::vector<std::pair<const char*, Steps::Step Steps::*>>;
  const Named of_table = {{"scan", &Steps::scan}, {"gather", &Steps::gather}};
  const Named of_fold = {{"reset", &Steps::reset},
                         {"accumulate", &Steps::accumulate},
                         {"merge", &Steps::merge},
                         {"halve", &Steps::halve},
                         {"finish", &Steps::finish}};
  const Named of_pairs = {{"pack_rows", &Steps::pack_rows},
                          {"pack_queries", &Steps::pack_queries},
                          {"chain_rows", &Steps::chain_rows},
                          {"chain_queries", &Steps::chain_queries},
                          {"chain_pairs", &Steps::chain_pairs}};
  Named defined = variant.pairs ? of_pairs : variant.table ? of_table : of_fold;
  if (variant.table == fold::Table::kHistogram) defined.emplace_back("count", &Steps::count);
  if (task.companion) defined.insert(defined.end(), of_fold.begin(), of_fold.end());
  for (const auto& [name, step] : defined) {
    WF_ASSIGN_OR_RETURN(const llvm::orc::ExecutorAddr address,
                        ToStatusOr(jit.lookup(library, name)));
    kernel->steps.*step = address.toPtr<Steps::Step>();
  }
  return kernel;
}

absl::StatusOr<std::string> ListIr(const Task& task, const Variant& variant) {
  return Compile(task, variant, std::nullopt);
}

absl::StatusOr<std::string> ListAssembly(const Task& task, const Variant& variant) {
  return Compile(task, variant, llvm::CodeGenFileType::AssemblyFile);
}

std::string HostCpuName() { return llvm::sys::getHostCPUName().str(); }

}  // namespace warpfold::cpu
