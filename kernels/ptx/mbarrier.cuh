#pragma once

#include <cstdint>

namespace nibblebench::ptx {

/// A barrier in shared memory. A phase ends when its arrivals, and the bytes that they announced, have all come.
struct Mbarrier {
  static constexpr int kBytes = 8;

  std::uint32_t address;

  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0],%1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  __device__ void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _,[%0];" ::"r"(address) : "memory"); }

  __device__ void arrive_expect_tx(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _,[%0],%1;" ::"r"(address), "r"(bytes) : "memory");
  }

  /// An arrival that counts once this thread's cp.async so far have landed.
  __device__ void arrive_after_cp_async() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  /// Waits for the end of the phase of this parity. Parity 1 passes on a fresh barrier.
  __device__ void wait(int parity) const {
    asm volatile(
        "{.reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done,[%0],%1;\n"
        "@!done bra again;}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// Makes initialized barriers visible to the TMA and, after a cluster barrier, to other blocks.
__device__ inline void fence_mbarrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

}  // namespace nibblebench::ptx
