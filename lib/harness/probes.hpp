// Workloads that do nothing but exhaust one resource. They have no results to check.
#pragma once

#include <cstdint>
#include <vector>

#include "nibblebench/device/workload.hpp"

namespace nibblebench {

/// Reads `source` once, which is one row of a multiple of 1 MiB.
Workload cuda_read_probe(const Tensor& source);

/// The mixes of reads and writes that a CPU may stream fastest, over such a row.
std::vector<Workload> cpu_stream_probes(const Tensor& source);

/// The ways in which a CPU may write fastest, over a row of this many bytes, a multiple of 1 MiB.
std::vector<Workload> cpu_write_probes(std::int64_t bytes);

/// Bytes are multiplied in fours into 32 bits, or in pairs into 16. Which is faster depends on the processor.
enum class Multiplier : std::uint8_t { floats, byte_quads, byte_pairs };

/// Multiply-adds on the widest vectors, with every operand in a register.
Workload cpu_multiply_add_probe(const DeviceInfo& info, Multiplier multiplier = Multiplier::floats);

}  // namespace nibblebench
