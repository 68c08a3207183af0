// All the inline PTX. The simulator replaces this file and no other.
#pragma once

namespace warpfold {

__device__ __forceinline__ float HalfToFloat(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ __forceinline__ unsigned short FloatToHalf(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// NaN if either is NaN. PTX's min and max put -0 below +0.
__device__ __forceinline__ float Maximum(float a, float b) {
  float result;
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
#else
  result = a == a && b == b ? fmaxf(a, b) : a + b;
#endif
  return result;
}

__device__ __forceinline__ float Minimum(float a, float b) {
  float result;
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
#else
  result = a == a && b == b ? fminf(a, b) : a + b;
#endif
  return result;
}

}  // namespace warpfold
