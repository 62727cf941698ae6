// The benchmark program with one more variant, which is then checked, timed and compared like the others.
#include "nibblebench/benchmarks/families.hpp"
#include "nibblebench/benchmarks/program.hpp"

namespace nb = nibblebench;
namespace dense = nibblebench::dense;

static void naive_gemm(const dense::Arguments& args, nb::Stream /*stream*/) {
  for (std::int64_t m = 0; m < args.y.rows; ++m) {
    for (std::int64_t n = 0; n < args.y.cols; ++n) {
      float sum = 0;
      for (std::int64_t k = 0; k < args.x.cols; ++k) sum += load(args.x, m, k) * load(args.weights, n, k);
      store(args.y, m, n, sum);
    }
  }
}

static dense::Prepared prepare_naive(nb::Device&, const dense::Problem&, const dense::Inputs& inputs,
                                     const nb::Config&) {
  return {.weights = inputs.w, .launch = naive_gemm};  // Untimed: the place to repack the weights.
}

int main(int argc, char** argv) {
  std::vector<dense::Variant> variants = dense::variants();
  variants.push_back({.name = "naive", .device = nb::DeviceKind::cpu, .prepare = prepare_naive});
  return nb::benchmarks::run_program(argc, argv, {nb::benchmarks::dense_family(variants)});
}
