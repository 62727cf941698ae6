// Thin wrappers over Hopper's barriers and copy engine. Shared memory is named by 32-bit addresses.
#pragma once

#include <cuda.h>

#include <cstdint>

namespace nibblebench::sm90 {

/// The same place in the shared memory of another block of the cluster.
__device__ inline std::uint32_t in_block(std::uint32_t address, int rank) {
  std::uint32_t mapped = 0;
  asm("mapa.shared::cluster.u32 %0,%1,%2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}

/// An mbarrier. A phase ends when its arrivals, and the bytes that they announced, have all come.
struct Barrier {
  static constexpr int kBytes = 8;

  std::uint32_t address;

  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0],%1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  __device__ void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _,[%0];" ::"r"(address) : "memory"); }

  __device__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _,[%0],%1;" ::"r"(address), "r"(bytes) : "memory");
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

/// Makes initialized barriers visible to the copy engine and, after a cluster barrier, to other blocks.
__device__ inline void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

/// Waits for every thread of the cluster that has not exited. Relaxed, as a release would cost a fence on all memory.
__device__ inline void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
}

__device__ inline void sync_threads(int barrier, int threads) {
  asm volatile("bar.sync %0,%1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// Counts towards a barrier that others wait at, and goes on.
__device__ inline void signal_threads(int barrier, int threads) {
  asm volatile("bar.arrive %0,%1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// True in one lane of a converged warp. Unlike a test of the lane's number, it keeps operands in uniform registers.
__device__ inline bool elect_one() {
  std::uint32_t elected = 0;
  asm volatile("{.reg .pred chosen;\nelect.sync _|chosen,0xffffffff;\nselp.u32 %0,1,0,chosen;}" : "=r"(elected));
  return elected != 0;
}

__device__ inline void copy_bytes(std::uint32_t to, const void* from, int bytes, Barrier done) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0],[%1],%2,[%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(done.address)
               : "memory");
}

/// Where a byte of a box lies in shared memory: rows are 128 bytes, and their 16-byte chunks are XORed with the row.
__device__ constexpr int swizzled_offset(int row, int byte) { return row * 128 + (byte ^ (row % 8 * 16)); }

__device__ inline void prefetch_map(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

/// Loads the map's box at (row, col); what lies outside the matrix becomes 0.
__device__ inline void copy_box(std::uint32_t to, const CUtensorMap& map, int row, int col, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0],[%1,{%2,%3}],[%4];" ::"r"(to),
      "l"(&map), "r"(col), "r"(row), "r"(done.address)
      : "memory");
}

/// Makes this thread's writes to shared memory visible to the copy engine.
__device__ inline void publish_shared_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// The same for the writes to global memory that this thread has seen.
__device__ inline void publish_global_writes() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

/// Starts storing the map's box at (row, col), as far as it lies inside the matrix.
__device__ inline void store_box(const CUtensorMap& map, int row, int col, std::uint32_t from) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0,{%1,%2}],[%3];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(col), "r"(row), "r"(from)
      : "memory");
}

/// Waits until this thread's store_box calls are done with shared memory.
__device__ inline void await_store_reads() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

/// Stores to a block of the cluster and counts the 16 bytes on its barrier.
__device__ inline void send(std::uint32_t to, float4 value, Barrier done, int rank) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0],{%1,%2,%3,%4},[%5];" ::"r"(
                   in_block(to, rank)),
               "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w), "r"(in_block(done.address, rank))
               : "memory");
}

/// The same for 4 bytes.
__device__ inline void send(std::uint32_t to, float value, Barrier done, int rank) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0],%1,[%2];" ::"r"(in_block(to, rank)),
               "f"(value), "r"(in_block(done.address, rank))
               : "memory");
}

}  // namespace nibblebench::sm90
