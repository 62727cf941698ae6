// The cost model's constants, in microseconds or with no unit. scripts/fit-cost-model rewrites their values.
#pragma once

namespace nibblebench::gemm {

struct CostConstants {
  // The GEMV. For a wave of blocks:
  double gemv_launch = 1.07;
  double gemv_start = 1.05;
  double gemv_partial_sum = 0.0173;
  double gemv_sparse_wave = 1.17;  ///< Waves overlap, but a nearly empty last one starts late and runs alone.
  double gemv_full_wave = 0.93;
  double gemv_after_pass = 1;         ///< It prefetches far less than a ring holds.
  double gemv_wide_after_pass = 2.5;  ///< With two tiles of tokens it holds fewer warps, and so less still.
  // For one warp's k-tile:
  double gemv_latency = 0.504;
  double gemv_tile_latency = 0.203;
  double gemv_token_latency = 0.00976;
  double gemv_tile_issue = 0.028;
  double gemv_token_issue = 0.000785;
  double gemv_word_issue = 0.01;  ///< Where x is gathered by words, and for each token then.
  double gemv_word_token_issue = 0.007;
  double gemv_word_latency = 0.2;
  double gemv_narrow_rows = 0.15;  ///< One warp tile of row-major weights has too few loads in flight.
  double gemv_bytes = 0.12;        ///< With 8-bit x, and for each token then: it loads twice as much of it.
  double gemv_bytes_token = 0.02;
  double gemv_crowded = 0.2;  ///< See DecoderTraits::crowds_gemv.
  double gemv_narrow_crowded = 0.1;
  double gemv_sharpness = 2.49;

  // The loop with A in registers.
  double launch = 2.93;
  double cluster_tile = 0.166;
  double split_sectors = 1.2;
  double large_cluster_share = 0.8;  ///< Of the SMs that the driver gives to clusters of more than four.
  // For one weight tile, by token or by decode instruction:
  double multiply = 0.00261;
  double multiply_beside_decode = 0.00213;
  double decode = 0.00372;
  double exposed_decode = 1.12e-05;  ///< By their square, as the other warpgroup covers a short wait.
  double promote = 0.0004;
  double block_scale = 0.0004;
  // For one warpgroup's k-tile, when nothing else overlaps it:
  double k_tile_latency = 0.193;
  double token_latency = 0.00104;
  double decode_latency = 0.00178;
  double promote_latency = 0.003;
  // The producers:
  double refill = 1.03;
  double refill_byte = 2.12e-06;
  double producer_k_tile = 0.0453;
  double producer_tile = 0.0939;
  double shared_byte = 4.06e-06;
  double tma_line = 0.00105;
  double two_stage_latency = 1.2;
  double two_stage_byte = 4.5e-05;
  // Energy:
  double energy_decode = 0.00372;
  double energy_byte = 4.09e-06;
  double loop_sharpness = 4.9;
  double energy_sharpness = 2.37;
  double memory_sharpness = 1.86;
  // Stream-K:
  double fixup = 1.4;
  double fixup_sum = 0.00013;
  double further_peer = 0.503;
  double usable_cache = 0.274;
  double exposed_miss = 0.0296;
  // The epilogue:
  double local_sum = 0.000146;
  double remote_sum = 0.000243;
  double cluster_barrier = 0.204;
  double k_slice = 0.0828;
  double last_output = 5.15e-05;
  double direct_output = 1e-05;
  // Copying ragged rows of x:
  double copy_launch = 1;
  double copy_passes = 2.7;

  // The loop with both operands in shared memory.
  double pair_launch = 3.5;
  double pair_output = 2;
  double pair_int8_k_tile = 1.25;
  double pair_fp8_k_tile = 1.45;
};

}  // namespace nibblebench::gemm
