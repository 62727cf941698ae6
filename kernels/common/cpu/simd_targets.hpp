// Include before any Highway header. Each target is one more copy of every kernel to compile, so those that add
// nothing to f32 arithmetic are left out. So are scalable vectors, which arrays cannot hold.
#pragma once

#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | (HWY_AVX3 - 1) /* what extends AVX-512 */ | HWY_NEON_BF16 | HWY_ALL_SVE | HWY_RVV)
