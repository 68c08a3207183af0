#include "server/cpu/codegen/elementary.h"

#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/Module.h>

#include <bit>
#include <cmath>
#include <numbers>

#include "server/cpu/tuning.h"

namespace warpfold::cpu {
namespace {

using llvm::Value;

struct Format {
  int fraction_bits;
  int bias;
  int exp_degree;
  int log_terms;
  double exp_limit;    // Beyond it either way, exp is 0 or infinite.
  double ln2_rest;     // What ln(2) loses when it is rounded.
  uint64_t root_half;  // The bits of sqrt(1/2).
};

constexpr Format kF32 = {23,
                         127,
                         7,
                         4,
                         105,
                         std::numbers::ln2 - std::numbers::ln2_v<float>,
                         std::bit_cast<uint32_t>(std::numbers::sqrt2_v<float> / 2)};
constexpr Format kF64 = {
    52, 1023, 13, 9, 746, 0x1.abc9e3b39803fp-56, std::bit_cast<uint64_t>(std::numbers::sqrt2 / 2)};

// Arithmetic on vectors of one type of float.
class Floats {
 public:
  Floats(llvm::IRBuilder<>& b, llvm::Type* type)
      : b_(b),
        floats_(llvm::cast<llvm::VectorType>(type)),
        integers_(llvm::VectorType::getInteger(floats_)) {}

  const Format& format() const { return floats_->getScalarType()->isFloatTy() ? kF32 : kF64; }

  Value* Number(double value) const { return Hoisted(b_, llvm::ConstantFP::get(floats_, value)); }
  Value* Word(uint64_t value) const {
    return Hoisted(b_, llvm::ConstantInt::get(integers_, value));
  }
  Value* BitsOf(Value* x) const { return b_.CreateBitCast(x, integers_); }
  Value* FromBits(Value* bits) const { return b_.CreateBitCast(bits, floats_); }
  Value* Fma(Value* p, Value* q, Value* r) const {
    return b_.CreateIntrinsic(llvm::Intrinsic::fma, {floats_}, {p, q, r});
  }

  // The sum of coefficient(k) x^k up to k = degree, for each x, by Horner's rule.
  Values Polynomials(const Values& xs, int degree, double (*coefficient)(int)) const {
    Values sums(xs.size(), Number(coefficient(degree)));
    for (int k = degree - 1; k >= 0; --k) {
      for (size_t v = 0; v < xs.size(); ++v) sums[v] = Fma(sums[v], xs[v], Number(coefficient(k)));
    }
    return sums;
  }

  // x times 2^n, rounded once. The low bits of `biased` are n plus twice the bias.
  Value* Scaled(Value* x, Value* n, Value* biased) const {
    constexpr int kWideVectorBits = 512;
    if (HasWideVectors() && floats_->getPrimitiveSizeInBits() == kWideVectorBits) {
      constexpr int kCurrentRounding = 4;
      const bool f32 = floats_->getScalarType()->isFloatTy();
      return b_.CreateIntrinsic(
          f32 ? llvm::Intrinsic::x86_avx512_mask_scalef_ps_512
              : llvm::Intrinsic::x86_avx512_mask_scalef_pd_512,
          {},
          {x, n, x, f32 ? b_.getInt16(0xffff) : b_.getInt8(0xff), b_.getInt32(kCurrentRounding)});
    }
    // In two factors, each a normal number even when the result is not.
    Value* both = BitsOf(biased);
    Value* half = b_.CreateLShr(both, 1);
    for (Value* exponent : {half, b_.CreateSub(both, half)}) {
      x = b_.CreateFMul(x, FromBits(b_.CreateShl(exponent, format().fraction_bits)));
    }
    return x;
  }

 private:
  llvm::IRBuilder<>& b_;
  llvm::VectorType* floats_;
  llvm::VectorType* integers_;
};

}  // namespace

// exp(x) = 2^n exp(r), with |r| <= ln(2) / 2 and exp(r) from its Taylor series.
Values Exponentials(llvm::IRBuilder<>& b, const Values& arguments) {
  const Floats f(b, arguments[0]->getType());
  const Format& format = f.format();

  // Adding this rounds to an integer, and leaves n plus twice the bias in the low bits.
  Value* rounder = f.Number(std::ldexp(1, format.fraction_bits) + 2 * format.bias);
  Value* lowest = f.Number(-format.exp_limit);
  Value* highest = f.Number(format.exp_limit);
  Values rounded;
  Values n;
  Values r;
  for (Value* x : arguments) {
    x = b.CreateSelect(b.CreateFCmpOGT(lowest, x), lowest, x);
    x = b.CreateSelect(b.CreateFCmpOLT(highest, x), highest, x);
    rounded.push_back(f.Fma(x, f.Number(std::numbers::log2e), rounder));
    n.push_back(b.CreateFSub(rounded.back(), rounder));
    Value* rough = f.Fma(n.back(), f.Number(-std::numbers::ln2), x);
    r.push_back(f.Fma(n.back(), f.Number(-format.ln2_rest), rough));
  }
  Values series = f.Polynomials(r, format.exp_degree, [](int k) { return 1 / std::tgamma(k + 1); });

  for (size_t v = 0; v < r.size(); ++v) series[v] = f.Scaled(series[v], n[v], rounded[v]);
  return series;
}

// x = 2^n (1 + d), with 1 + d between sqrt(1/2) and sqrt(2). For s = d / (2 + d), ln(1 + d) is
// 2s + 2s^3/3 + 2s^5/5 + ..., and 2s = d - s d. So the exact d leads, and only a small rest rounds.
Values Logarithms(llvm::IRBuilder<>& b, const Values& arguments) {
  const Floats f(b, arguments[0]->getType());
  const Format& format = f.format();
  const int bits = format.fraction_bits;
  const uint64_t one = static_cast<uint64_t>(format.bias) << bits;
  const double unit = std::ldexp(1, bits);  // Its last place is 1, so its low bits hold an integer.

  Values n;
  Values d;
  Values s;
  Values squares;
  for (Value* x : arguments) {
    Value* normal = x;
    Value* offset = f.Number(unit + format.bias);
    if (!llvm::isa<llvm::FPExtInst>(x)) {  // A widened number is never subnormal.
      Value* subnormal = b.CreateFCmpOLT(x, f.Number(std::ldexp(1, 1 - format.bias)));
      normal = b.CreateSelect(subnormal, b.CreateFMul(x, f.Number(unit)), x);
      offset = b.CreateSelect(subnormal, f.Number(unit + format.bias + bits), offset);
    }
    // This carries into the exponent if the mantissa is sqrt(2) or more.
    Value* moved = b.CreateAdd(f.BitsOf(normal), f.Word(one - format.root_half));
    Value* biased = b.CreateOr(b.CreateLShr(moved, bits), f.BitsOf(f.Number(unit)));
    n.push_back(b.CreateFSub(f.FromBits(biased), offset));
    Value* fraction = b.CreateAnd(moved, f.Word((uint64_t{1} << bits) - 1));
    Value* mantissa = f.FromBits(b.CreateAdd(fraction, f.Word(format.root_half)));
    d.push_back(b.CreateFSub(mantissa, f.Number(1)));
    s.push_back(b.CreateFDiv(d.back(), b.CreateFAdd(mantissa, f.Number(1))));
    squares.push_back(b.CreateFMul(s.back(), s.back()));
  }
  Values results =
      f.Polynomials(squares, format.log_terms - 1, [](int k) { return 2.0 / (2 * k + 3); });

  for (size_t v = 0; v < results.size(); ++v) {
    Value* rest = f.Fma(squares[v], results[v], b.CreateFNeg(d[v]));
    Value* small = f.Fma(s[v], rest, d[v]);
    small = f.Fma(n[v], f.Number(format.ln2_rest), small);
    Value* result = f.Fma(n[v], f.Number(std::numbers::ln2), small);

    Value* x = arguments[v];
    result = b.CreateSelect(b.CreateFCmpOLT(x, f.Number(HUGE_VAL)), result, x);
    result = b.CreateSelect(b.CreateFCmpOEQ(x, f.Number(0)), f.Number(-HUGE_VAL), result);
    results[v] = b.CreateSelect(b.CreateFCmpOLT(x, f.Number(0)), f.Number(NAN), result);
  }
  return results;
}

llvm::Value* Hoisted(llvm::IRBuilder<>& b, llvm::Value* value) {
  auto* constant = llvm::dyn_cast<llvm::Constant>(value);
  if (constant == nullptr || constant->isNullValue()) return value;
  llvm::BasicBlock& entry = b.GetInsertBlock()->getParent()->getEntryBlock();
  for (llvm::Instruction& instruction : entry) {
    auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction);
    auto* source =
        load != nullptr ? llvm::dyn_cast<llvm::GlobalVariable>(load->getPointerOperand()) : nullptr;
    if (source != nullptr && source->getInitializer() == constant) return load;
  }
  auto* source =
      new llvm::GlobalVariable(*entry.getModule(), constant->getType(), /*isConstant=*/true,
                               llvm::GlobalValue::PrivateLinkage, constant);
  return llvm::IRBuilder<>(&entry, entry.begin())
      .CreateLoad(constant->getType(), source, /*isVolatile=*/true);
}

}  // namespace warpfold::cpu
