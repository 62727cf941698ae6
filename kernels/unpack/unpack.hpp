// 2-bit and 4-bit fields to bytes and back, in optimum-quanto's layout.
//
// With P = 8 / bits and R' packed rows, row r is field r / R' of packed row r % R', counted from the low bits.
#pragma once

#include <cstdint>

#include "nibblebench/device/device.hpp"

namespace nibblebench::unpack {

/// R', for R rows of values. Throws InputError unless `bits` is 2 or 4.
std::int64_t packed_rows(std::int64_t rows, int bits);

/// Packs the low bits of u8 values [R, C], which are on the device, into [R', C]. Unused fields are 0.
Tensor pack(Device& device, ConstView values, int bits);

/// Enqueues the unpacking of u8 [R', C] into u8 [P·R', C], of which the caller keeps the first R rows. The views may
/// have any stride and alignment, but must not overlap. Throws InputError, with nothing enqueued, if they do not fit.
void unpack(const DeviceInfo& info, ConstView packed, int bits, View values, Stream stream);

}  // namespace nibblebench::unpack
