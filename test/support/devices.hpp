#pragma once

#include <catch2/catch_test_macros.hpp>

#include "nibblebench/device/device.hpp"

namespace nibblebench::test {

Device& cpu();

/// The first GPU. Skips the test, with the reason, where there is none.
Device& gpu();

/// The same GPU, kept to the sm_80 kernels.
Device& portable_gpu();

}  // namespace nibblebench::test

#define NIBBLEBENCH_DEVICE_TEST_AS(body, name, tags)                           \
  static void body(nibblebench::Device& device);                               \
  TEST_CASE(name " (cpu)", tags "[cpu]") { body(nibblebench::test::cpu()); }   \
  TEST_CASE(name " (cuda)", tags "[cuda]") { body(nibblebench::test::gpu()); } \
  static void body(nibblebench::Device& device)

/// One body, with `device` in scope, as a test on the CPU and another on the GPU.
#define DEVICE_TEST_CASE(name, tags) NIBBLEBENCH_DEVICE_TEST_AS(INTERNAL_CATCH_UNIQUE_NAME(device_test), name, tags)
