#include "server/cpu/codegen/vector_emitter.h"

#include <dlfcn.h>
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "server/cpu/codegen/elementary.h"

namespace warpfold::cpu {
namespace {

using fold::Op;

// Functions whose results are exact or correctly rounded, and which LLVM knows.
constexpr std::array<std::pair<std::string_view, llvm::Intrinsic::ID>, 7> kIntrinsics = {{
    {"fabs", llvm::Intrinsic::fabs},
    {"sqrt", llvm::Intrinsic::sqrt},
    {"floor", llvm::Intrinsic::floor},
    {"ceil", llvm::Intrinsic::ceil},
    {"trunc", llvm::Intrinsic::trunc},
    {"rint", llvm::Intrinsic::rint},
    {"fma", llvm::Intrinsic::fma},
}};

// The letter that libmvec's names have for this CPU's vectors, and their size in bytes.
std::pair<const char*, int> VectorAbi() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return {"d", 32};
  return {"b", 16};
#else
  return {"n", 16};
#endif
}

// Also puts libmvec's symbols where the JIT's linker looks.
bool InLibmvec(const std::string& symbol) {
  static void* const kLibrary = dlopen("libmvec.so.1", RTLD_NOW | RTLD_GLOBAL);
  return kLibrary != nullptr && dlsym(kLibrary, symbol.c_str()) != nullptr;
}

// A tree of f32 mins or maxes, as a tile gives, costs less in integers. Among the leaves' bits, the
// signed maximum is the greatest positive number and the unsigned maximum the most negative one,
// with NaNs beyond both; the signed minimum is the number nearest zero if all have one sign. Those
// three are one instruction a leaf, and serve a min and a max together.
class ExtremeTrees {
 public:
  ExtremeTrees(llvm::IRBuilder<>& builder, const fold::Program& program)
      : b_(builder), program_(program) {}

  // The value of the node after those in `values`, or null unless it tops a large enough tree.
  llvm::Value* Emit(const Values& values) {
    const auto id = static_cast<fold::NodeId>(values.size());
    const fold::Node& node = program_.nodes[id];
    if ((node.op != Op::kMin && node.op != Op::kMax) || node.type != DType::kF32) return nullptr;
    auto* floats = llvm::cast<llvm::VectorType>(values[node.args[0]]->getType());
    llvm::Type* integers = llvm::VectorType::getInteger(floats);
    const auto branch = [&](fold::NodeId child) {
      if (program_.nodes[child].op == node.op) return trees_.at(child);
      llvm::Value* bits = b_.CreateBitCast(values[child], integers);
      return Tree{bits, bits, bits, 1};
    };
    const Tree left = branch(node.args[0]);
    const Tree right = branch(node.args[1]);
    const Tree& tree = trees_[id] = {
        b_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, left.positive, right.positive),
        b_.CreateBinaryIntrinsic(llvm::Intrinsic::umax, left.negative, right.negative),
        b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, left.nearest, right.nearest),
        std::min(left.leaves + right.leaves, kWorthwhile)};
    if (tree.leaves < kWorthwhile) return nullptr;

    llvm::Value* extreme =
        node.op == Op::kMax
            ? b_.CreateSelect(b_.CreateIsNeg(tree.positive), tree.nearest, tree.positive)
            : b_.CreateSelect(b_.CreateIsNeg(tree.negative), tree.negative, tree.nearest);
    llvm::Value* nan = b_.CreateFCmpUNO(b_.CreateBitCast(tree.positive, floats),
                                        b_.CreateBitCast(tree.negative, floats));
    return b_.CreateBitCast(b_.CreateOr(extreme, b_.CreateSExt(nan, integers)), floats);
  }

 private:
  static constexpr int kWorthwhile = 8;

  struct Tree {
    llvm::Value* positive;
    llvm::Value* negative;
    llvm::Value* nearest;
    int leaves;
  };

  llvm::IRBuilder<>& b_;
  const fold::Program& program_;
  std::map<fold::NodeId, Tree> trees_;
};

}  // namespace

llvm::Type* VectorEmitter::ScalarType(DType type) const {
  if (type == DType::kF32) return b_.getFloatTy();
  if (type == DType::kF64) return b_.getDoubleTy();
  return b_.getIntNTy(type == DType::kBool ? 1 : 8 * SizeOf(type));
}

llvm::VectorType* VectorEmitter::VectorType(DType type, int vectors) const {
  return llvm::FixedVectorType::get(ScalarType(type), lanes_ * vectors);
}

Values VectorEmitter::Emit(const fold::Program& program, const Leaves& leaves) {
  Values values;
  ExtremeTrees trees(b_, program);
  while (values.size() < program.nodes.size()) {
    if (EmitElementary(program, values)) continue;
    const fold::Node& node = program.nodes[values.size()];
    Values x;
    for (const fold::NodeId operand : node.operands()) x.push_back(values[operand]);
    if (node.op == Op::kConstant) {
      llvm::Type* type = ScalarType(node.type);
      llvm::Value* bits = b_.getIntN(type->getScalarSizeInBits(), node.bits);
      values.push_back(b_.CreateVectorSplat(lanes_, b_.CreateBitCast(bits, type)));
    } else if (node.op < Op::kCast) {
      values.push_back(leaves(node, x.empty() ? nullptr : x[0]));
    } else if (llvm::Value* extreme = trees.Emit(values)) {
      values.push_back(extreme);
    } else {
      values.push_back(Instruction(node, program.nodes[node.args[0]].type, x));
    }
  }
  Values results;
  for (const fold::NodeId id : program.results) results.push_back(values[id]);
  return results;
}

// Appends the values of the exponentials, or of the logarithms, that come next, if any do.
bool VectorEmitter::EmitElementary(const fold::Program& program, Values& values) {
  constexpr size_t kMostAbreast = 4;
  const auto rest = std::span(program.nodes).subspan(values.size());
  const fold::Node& first = rest.front();
  const std::string_view name = first.op == Op::kMath ? fold::MathFunctions()[first.slot].name : "";
  if (name != "exp" && name != "log") return false;
  Values arguments;
  for (const fold::Node& node : rest.first(std::min(rest.size(), kMostAbreast))) {
    const bool alike = node.op == first.op && node.slot == first.slot && node.type == first.type;
    if (!alike || node.args[0] >= std::ssize(values)) break;
    arguments.push_back(values[node.args[0]]);
  }
  const auto function = name == "exp" ? Exponentials : Logarithms;
  constexpr int kWideVectorBytes = 64;
  const bool in_pairs =
      arguments.size() % 2 == 0 && 2 * lanes_ * SizeOf(first.type) <= kWideVectorBytes;
  if (!in_pairs) {
    std::ranges::copy(function(b_, arguments), std::back_inserter(values));
    return true;
  }
  // Two vectors make one of AVX-512's. Each lane is computed alone, so that changes no bit.
  Values pairs;
  for (size_t k = 0; k < arguments.size(); k += 2) {
    pairs.push_back(llvm::concatenateVectors(b_, {arguments[k], arguments[k + 1]}));
  }
  for (llvm::Value* pair : function(b_, pairs)) {
    for (const int lane : {0, lanes_}) {
      values.push_back(b_.CreateShuffleVector(pair, llvm::createSequentialMask(lane, lanes_, 0)));
    }
  }
  return true;
}

llvm::Value* VectorEmitter::Instruction(const fold::Node& node, DType from,
                                        std::span<llvm::Value*> x) {
  using Predicate = llvm::CmpInst::Predicate;
  using llvm::Instruction;
  // The form of an instruction for the operands' kind.
  const auto pick = [&](auto real, auto is_signed, auto is_unsigned) {
    return IsFloat(from) ? real : IsSigned(from) ? is_signed : is_unsigned;
  };
  const auto binary = [&](auto... forms) { return b_.CreateBinOp(pick(forms...), x[0], x[1]); };
  const auto compare = [&](auto... forms) { return b_.CreateCmp(pick(forms...), x[0], x[1]); };
  llvm::Type* half = llvm::FixedVectorType::get(b_.getHalfTy(), lanes_);

  switch (node.op) {
    case Op::kCast:
      return Cast(x[0], from, node.type);
    case Op::kBitcast:
      return b_.CreateBitCast(x[0], VectorType(node.type));
    case Op::kHalfToFloat:
      return b_.CreateFPExt(b_.CreateBitCast(x[0], half), VectorType(node.type));
    case Op::kFloatToHalf:
      return b_.CreateBitCast(b_.CreateFPTrunc(x[0], half), VectorType(node.type));
    case Op::kNeg:
      return IsFloat(from) ? b_.CreateFNeg(x[0]) : b_.CreateNeg(x[0]);
    case Op::kAdd:
      return binary(Instruction::FAdd, Instruction::Add, Instruction::Add);
    case Op::kSub:
      if (IsFloat(from)) x[0] = Hoisted(b_, x[0]);
      return binary(Instruction::FSub, Instruction::Sub, Instruction::Sub);
    case Op::kMul:
      return binary(Instruction::FMul, Instruction::Mul, Instruction::Mul);
    case Op::kDiv:
      return b_.CreateFDiv(x[0], x[1]);
    case Op::kRem:
      return Remainder(x[0], x[1], IsSigned(from));
    case Op::kAnd:
      return b_.CreateAnd(x[0], x[1]);
    case Op::kOr:
      return b_.CreateOr(x[0], x[1]);
    case Op::kXor:
      return b_.CreateXor(x[0], x[1]);
    case Op::kShl:
      return b_.CreateShl(x[0], x[1]);
    case Op::kShr:
      return IsSigned(from) ? b_.CreateAShr(x[0], x[1]) : b_.CreateLShr(x[0], x[1]);
    case Op::kEq:
      return compare(Predicate::FCMP_OEQ, Predicate::ICMP_EQ, Predicate::ICMP_EQ);
    case Op::kLt:
      return compare(Predicate::FCMP_OLT, Predicate::ICMP_SLT, Predicate::ICMP_ULT);
    case Op::kLe:
      return compare(Predicate::FCMP_OLE, Predicate::ICMP_SLE, Predicate::ICMP_ULE);
    case Op::kSelect:
      return b_.CreateSelect(x[0], x[1], x[2]);
    case Op::kRarely:
      return x[0];
    case Op::kMath:
      return Math(node, x);
    case Op::kMin:
      if (IsFloat(from)) return FloatMinimum(x[0], x[1]);
      return b_.CreateBinaryIntrinsic(
          IsSigned(from) ? llvm::Intrinsic::smin : llvm::Intrinsic::umin, x[0], x[1]);
    case Op::kMax:
      // In a tree of these the negations cancel, except at the leaves and the root.
      if (IsFloat(from))
        return b_.CreateFNeg(FloatMinimum(b_.CreateFNeg(x[0]), b_.CreateFNeg(x[1])));
      return b_.CreateBinaryIntrinsic(
          IsSigned(from) ? llvm::Intrinsic::smax : llvm::Intrinsic::umax, x[0], x[1]);
    default:
      std::abort();  // Emit handles the leaves.
  }
}

// No CPU divides vectors of integers. The lane-by-lane code is long, so a module has it once for
// each type. Its steps can differ in their lanes.
llvm::Value* VectorEmitter::Remainder(llvm::Value* x, llvm::Value* y, bool is_signed) {
  llvm::Module* module = b_.GetInsertBlock()->getModule();
  const std::string name = absl::StrCat("remainder_", lanes_, is_signed ? "_i" : "_u",
                                        x->getType()->getScalarSizeInBits());
  llvm::Function* function = module->getFunction(name);
  if (function == nullptr) {
    auto* type = llvm::FunctionType::get(x->getType(), {x->getType(), y->getType()}, false);
    function = llvm::Function::Create(type, llvm::Function::InternalLinkage, name, module);
    function->setDoesNotThrow();
    llvm::IRBuilder<> body(llvm::BasicBlock::Create(b_.getContext(), "entry", function));
    body.CreateRet(body.CreateBinOp(is_signed ? llvm::Instruction::SRem : llvm::Instruction::URem,
                                    function->getArg(0), function->getArg(1)));
  }
  return b_.CreateCall(function, {x, y});
}

llvm::Value* VectorEmitter::Cast(llvm::Value* x, DType from, DType to) {
  llvm::Type* type = VectorType(to);
  return b_.CreateCast(llvm::CastInst::getCastOpcode(x, IsSigned(from), type, IsSigned(to)), x,
                       type);
}

// x86's min gives its second operand for a NaN or for two zeros. Taken both ways round, the bits of
// the two answers together are NaN if either is and -0 if either is: half the work of llvm.minimum.
llvm::Value* VectorEmitter::FloatMinimum(llvm::Value* x, llvm::Value* y) {
  llvm::Type* bits = llvm::VectorType::getInteger(llvm::cast<llvm::VectorType>(x->getType()));
  const auto lesser = [&](llvm::Value* p, llvm::Value* q) {
    return b_.CreateBitCast(b_.CreateSelect(b_.CreateFCmpOLT(p, q), p, q), bits);
  };
  return b_.CreateBitCast(b_.CreateOr(lesser(x, y), lesser(y, x)), x->getType());
}

llvm::Value* VectorEmitter::Math(const fold::Node& node, std::span<llvm::Value*> x) {
  const char* name = fold::MathFunctions()[node.slot].name;
  for (llvm::Value*& operand : x) operand = Hoisted(b_, operand);
  for (const auto& [known, id] : kIntrinsics) {
    if (known == name) return b_.CreateIntrinsic(id, {x[0]->getType()}, {x.data(), x.size()});
  }
  const std::string scalar = absl::StrCat(name, node.type == DType::kF32 ? "f" : "");
  const auto [abi, bytes] = VectorAbi();
  const int width = bytes / SizeOf(node.type);
  const std::string vector =
      absl::StrCat("_ZGV", abi, "N", width, std::string(x.size(), 'v'), "_", scalar);
  return InLibmvec(vector) ? CallInPieces(vector, width, x) : CallInPieces(scalar, 1, x);
}

// Applies a function of `width` lanes, or of scalars if that is 1, to every lane.
llvm::Value* VectorEmitter::CallInPieces(const std::string& symbol, int width,
                                         std::span<llvm::Value*> x) {
  llvm::Type* scalar = x[0]->getType()->getScalarType();
  llvm::Type* piece = width == 1 ? scalar : llvm::FixedVectorType::get(scalar, width);
  const llvm::FunctionCallee function = b_.GetInsertBlock()->getModule()->getOrInsertFunction(
      symbol, llvm::FunctionType::get(piece, std::vector(x.size(), piece), false));

  llvm::Value* result = llvm::PoisonValue::get(x[0]->getType());
  Values pieces;
  for (int first = 0; first < lanes_; first += width) {
    std::vector<int> mask(width);
    for (int k = 0; k < width; ++k) mask[k] = (first + k) % lanes_;
    Values arguments;
    for (llvm::Value* whole : x) {
      arguments.push_back(width == 1 ? b_.CreateExtractElement(whole, first)
                                     : b_.CreateShuffleVector(whole, mask));
    }
    llvm::CallInst* call = b_.CreateCall(function, arguments);
    call->setDoesNotAccessMemory();
    call->setDoesNotThrow();
    pieces.push_back(call);
    if (width == 1) result = b_.CreateInsertElement(result, call, first);
  }
  if (width == 1) return result;
  llvm::Value* joined = pieces.size() == 1 ? pieces[0] : llvm::concatenateVectors(b_, pieces);
  return b_.CreateShuffleVector(joined, llvm::createSequentialMask(0, lanes_, 0));
}

}  // namespace warpfold::cpu
