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

#define NIBBLEBENCH_PATH_TEST_AS(body, name, tags)                                          \
  static void body(nibblebench::Device& device);                                            \
  TEST_CASE(name " (portable)", tags "[cuda]") { body(nibblebench::test::portable_gpu()); } \
  NIBBLEBENCH_DEVICE_TEST_AS(body, name, tags)

/// As DEVICE_TEST_CASE, and once more on the GPU's portable path.
#define PATH_TEST_CASE(name, tags) NIBBLEBENCH_PATH_TEST_AS(INTERNAL_CATCH_UNIQUE_NAME(path_test), name, tags)

#define NIBBLEBENCH_LARGE_TEST_AS(body, name, tags)                                                   \
  static void body(nibblebench::Device& device);                                                      \
  TEST_CASE(name " (cpu)", tags "[large][cpu]") { body(nibblebench::test::cpu()); }                   \
  TEST_CASE(name " (cuda)", tags "[.][large][cuda]") { body(nibblebench::test::gpu()); }              \
  TEST_CASE(name " (portable)", tags "[.][large][cuda]") { body(nibblebench::test::portable_gpu()); } \
  static void body(nibblebench::Device& device)

/// As PATH_TEST_CASE, for rows that lie gigabytes apart. On a CPU the gaps cost nothing; on a GPU they do, so there it
/// runs only when a tag asks for it.
#define FAR_ROWS_TEST_CASE(name, tags) NIBBLEBENCH_LARGE_TEST_AS(INTERNAL_CATCH_UNIQUE_NAME(far_test), name, tags)
