// Loads and stores. Shared memory is named by 32-bit addresses. `Words` is std::uint32_t, uint2 or uint4.
#pragma once

#include <cstdint>

namespace nibblebench::ptx {

__device__ inline std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

template <class Words>
__device__ inline Words ld_shared(std::uint32_t address) {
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

__device__ inline void st_shared(std::uint32_t address, std::uint32_t word) {
  asm volatile("st.shared.u32 [%0],%1;" ::"r"(address), "r"(word) : "memory");
}

/// Lane 8i + g names 16 bytes of shared memory; their word t goes to to[i] of lane 4g + t.
__device__ inline void ldmatrix_x4(std::uint32_t (&to)[4], std::uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3},[%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

/// For constants that are read once, leaving L1 to the activations. Not `.nc`, which lets the assembler move the load
/// past await_previous_kernel.
template <class Words>
__device__ inline Words ld_global_no_allocate(const void* from) {
  Words to;
  if constexpr (sizeof(Words) == 4) {
    asm volatile("ld.global.L1::no_allocate.u32 %0,[%1];" : "=r"(to) : "l"(from));
  } else if constexpr (sizeof(Words) == 8) {
    asm volatile("ld.global.L1::no_allocate.v2.u32 {%0,%1},[%2];" : "=r"(to.x), "=r"(to.y) : "l"(from));
  } else {
    asm volatile("ld.global.L1::no_allocate.v4.u32 {%0,%1,%2,%3},[%4];"
                 : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
                 : "l"(from));
  }
  return to;
}

/// The same for one half of a line, whose other half is wanted soon.
__device__ inline uint4 ld_global_prefetch_line(const void* from) {
  uint4 to;
  asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0,%1,%2,%3},[%4];"
               : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
               : "l"(from));
  return to;
}

/// One predicated load, with no branch.
template <class Words>
__device__ inline Words ld_global_or_zero(const void* from, bool present) {
  Words to{};
  if constexpr (sizeof(Words) == 4) {
    asm volatile("{.reg .pred p; setp.ne.u32 p,%2,0; @p ld.global.u32 %0,[%1];}"
                 : "+r"(to)
                 : "l"(from), "r"(static_cast<int>(present))
                 : "memory");
  } else {
    asm volatile("{.reg .pred p; setp.ne.u32 p,%5,0; @p ld.global.v4.u32 {%0,%1,%2,%3},[%4];}"
                 : "+r"(to.x), "+r"(to.y), "+r"(to.z), "+r"(to.w)
                 : "l"(from), "r"(static_cast<int>(present))
                 : "memory");
  }
  return to;
}

__device__ inline std::uint64_t ld_acquire_gpu(const std::uint64_t* from) {
  std::uint64_t value = 0;
  asm volatile("ld.acquire.gpu.global.u64 %0,[%1];" : "=l"(value) : "l"(from) : "memory");
  return value;
}

__device__ inline void st_release_gpu(std::uint64_t* to, std::uint64_t value) {
  asm volatile("st.release.gpu.global.u64 [%0],%1;" ::"l"(to), "l"(value) : "memory");
}

__device__ inline void prefetch_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

/// Both are multiples of 16. Before sm_90 it does nothing.
__device__ inline void prefetch_l2([[maybe_unused]] const void* address, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0],%1;" ::"l"(address), "r"(bytes));
#endif
}

}  // namespace nibblebench::ptx
