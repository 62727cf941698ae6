// Thin wrappers over the sm_80 instructions that feed and run tensor cores. T is __half or __nv_bfloat16.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace nibblebench {

constexpr int kWarpSize = 32;

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, __half>;

/// Two T in one register.
template <class T>
using Pair = std::conditional_t<kIsHalf<T>, __half2, __nv_bfloat162>;

template <class T>
__device__ inline Pair<T> as_pair(std::uint32_t bits) {
  return reinterpret_cast<const Pair<T>&>(bits);
}

__device__ inline std::uint32_t as_bits(__half2 pair) { return reinterpret_cast<const std::uint32_t&>(pair); }
__device__ inline std::uint32_t as_bits(__nv_bfloat162 pair) { return reinterpret_cast<const std::uint32_t&>(pair); }

template <class T>
__device__ inline std::uint32_t round_pair(float low, float high) {
  if constexpr (kIsHalf<T>) {
    return as_bits(__floats2half2_rn(low, high));
  } else {
    return as_bits(__floats2bfloat162_rn(low, high));
  }
}

/// The shuffle tells the compiler that all lanes agree, so that it can use uniform registers and branches.
__device__ inline int warp_index() { return __shfl_sync(~0U, static_cast<int>(threadIdx.x / kWarpSize), 0); }

__device__ inline std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Four, eight or sixteen bytes from a shared-memory address.
template <class Words>
__device__ inline Words load_shared(std::uint32_t address) {
  Words to;
  if constexpr (sizeof(Words) == 4) {
    asm volatile("ld.shared.u32 %0,[%1];" : "=r"(to) : "r"(address) : "memory");
  } else if constexpr (sizeof(Words) == 8) {
    asm volatile("ld.shared.v2.u32 {%0,%1},[%2];" : "=r"(to.x), "=r"(to.y) : "r"(address) : "memory");
  } else {
    asm volatile("ld.shared.v4.u32 {%0,%1,%2,%3},[%4];"
                 : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
                 : "r"(address)
                 : "memory");
  }
  return to;
}

__device__ inline void store_shared(std::uint32_t address, std::uint32_t word) {
  asm volatile("st.shared.u32 [%0],%1;" ::"r"(address), "r"(word) : "memory");
}

/// sum [16, 8] += a [16, 16] · b [16, 8]. With g = lane / 4 and t = lane % 4, a lane holds:
/// a[i]: row g + 8·(i % 2), the two columns from 2t + 8·(i / 2); b_low, b_high: column g, the two rows from 2t and 2t +
/// 8; sum[i]: row g + 8·(i / 2), column 2t + i % 2.
template <class T>
__device__ inline void mma_16x8x16(float (&sum)[4], const std::uint32_t (&a)[4], std::uint32_t b_low,
                                   std::uint32_t b_high) {
  if constexpr (kIsHalf<T>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high));
  }
}

/// Lane 8i + g names 16 bytes of shared memory; their word t goes to to[i] of lane 4g + t.
__device__ inline void load_matrices(std::uint32_t (&to)[4], std::uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3},[%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

/// Starts copying 16 bytes to shared memory: the first `valid_bytes` from `from`, and zeros for the rest.
__device__ inline void copy_async_16(std::uint32_t to, const void* from, int valid_bytes = 16) {
  asm volatile("cp.async.cg.shared.global [%0],[%1],16,%2;" ::"r"(to), "l"(from), "r"(valid_bytes) : "memory");
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `Pending` of this thread's committed groups are in flight.
template <int Pending>
__device__ inline void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

__device__ inline void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

/// Loads constants that are read once, leaving L1 to the activations. Not `.nc`, which lets the
/// assembler move the load past await_previous_kernel.
__device__ inline uint4 load_streaming(const uint4* from) {
  uint4 value;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0,%1,%2,%3},[%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(from));
  return value;
}

__device__ inline uint2 load_streaming(const uint2* from) {
  uint2 value;
  asm volatile("ld.global.L1::no_allocate.v2.u32 {%0,%1},[%2];" : "=r"(value.x), "=r"(value.y) : "l"(from));
  return value;
}

}  // namespace nibblebench
