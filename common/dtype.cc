#include "common/dtype.h"

#include <algorithm>
#include <bit>
#include <string>

#include "common/status.h"
#include "common/text.h"

namespace warpfold {
namespace {

struct Traits {
  const char* name;
  int size;
};

constexpr std::array<Traits, kAllDTypes.size()> kTraits = {{
    {"bool", 1},
    {"i8", 1},
    {"i16", 2},
    {"i32", 4},
    {"i64", 8},
    {"u8", 1},
    {"u16", 2},
    {"u32", 4},
    {"u64", 8},
    {"f16", 2},
    {"bf16", 2},
    {"f32", 4},
    {"f64", 8},
    {"c64", 8},
    {"c128", 16},
    {"f8e4m3", 1},
    {"f8e5m2", 1},
}};

DType Wider(DType first, int bytes) {
  return static_cast<DType>(static_cast<int>(first) +
                            std::countr_zero(static_cast<unsigned>(bytes)));
}

// Bytes in the narrowest float that NumPy considers able to hold `type`.
int FloatBytes(DType type) {
  return IsInteger(type) ? std::min(2 * SizeOf(type), 8) : SizeOf(PartOf(type));
}

DType PromoteIntegers(DType a, DType b) {
  if (IsSigned(a) == IsSigned(b)) return SizeOf(a) > SizeOf(b) ? a : b;
  if (IsUnsigned(a)) std::swap(a, b);
  const int bytes = std::max(SizeOf(a), 2 * SizeOf(b));
  return bytes > 8 ? DType::kF64 : SignedOfSize(bytes);
}

}  // namespace

const char* Name(DType type) { return kTraits[static_cast<size_t>(type)].name; }

int SizeOf(DType type) { return kTraits[static_cast<size_t>(type)].size; }

absl::StatusOr<DType> ParseDType(std::string_view name) {
  std::string known;
  for (const DType type : kAllDTypes) {
    if (name == Name(type)) return type;
    absl::StrAppend(&known, known.empty() ? "" : ", ", Name(type));
  }
  return Invalid("unknown type ", Quoted(name), "; the types are ", known);
}

DType SignedOfSize(int bytes) { return Wider(DType::kI8, bytes); }

DType UnsignedOfSize(int bytes) { return Wider(DType::kU8, bytes); }

DType Promote(DType a, DType b) {
  if (IsFloat8(a)) a = DType::kF32;
  if (IsFloat8(b)) b = DType::kF32;
  if (a == b || b == DType::kBool) return a;
  if (a == DType::kBool) return b;
  if (IsInteger(a) && IsInteger(b)) return PromoteIntegers(a, b);

  const int bytes = std::max(FloatBytes(a), FloatBytes(b));
  if (IsComplex(a) || IsComplex(b)) return bytes == 8 ? DType::kC128 : DType::kC64;
  if (bytes == 2 && IsInteger(a) != IsInteger(b)) return IsInteger(a) ? b : a;
  return bytes == 8 ? DType::kF64 : DType::kF32;
}

}  // namespace warpfold
