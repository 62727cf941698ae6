// A block takes a token. Its threads keep the start of the row in registers between stages, which is all of a row of
// up to 16384 values; the rest is read again from the cache.
#include "nibblebench/common/cuda/launch.cuh"
#include "nibblebench/ptx/ld_st.cuh"
#include "nibblebench/ptx/warp.cuh"
#include "nibblebench/quantize/cuda/encoder.cuh"

namespace nibblebench::quant::cuda {
namespace {

constexpr int kMostThreads = 512;
constexpr int kThreadVectors = 2;
static_assert(kVectorSize == kPassMultiple);

template <class T>
constexpr DType kDType = kIsHalf<T> ? DType::f16 : DType::bf16;

// Combines the threads' values, to which {0, 0} must make no difference, and gives all of them conclude(result).
template <class Combine, class Conclude>
__device__ inline float4 reduce(float2 value, const Combine& combine, const Conclude& conclude) {
  __shared__ float2 partials[kMostThreads / kWarpSize];
  __shared__ float4 conclusion;
  const auto across_warp = [&](float2 mine) {
#pragma unroll
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      mine = combine(mine, {__shfl_xor_sync(~0U, mine.x, distance), __shfl_xor_sync(~0U, mine.y, distance)});
    }
    return mine;
  };
  value = across_warp(value);
  if (threadIdx.x % kWarpSize == 0) partials[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  if (threadIdx.x < kWarpSize) {
    value = across_warp(threadIdx.x < blockDim.x / kWarpSize ? partials[threadIdx.x] : float2{});
    if (threadIdx.x == 0) conclusion = conclude(value);
  }
  __syncthreads();
  return conclusion;
}

struct Add {
  __device__ float2 operator()(float2 a, float2 b) const { return {a.x + b.x, a.y + b.y}; }
};

// Of a least and a greatest value.
struct Widen {
  __device__ float2 operator()(float2 a, float2 b) const { return {fminf(a.x, b.x), fmaxf(a.y, b.y)}; }
};

// A thread's share of a token's values.
template <class T>
class Row {
 public:
  __device__ Row(const ConstView& x, std::int64_t token, const Norm& norm)
      : norm_(norm), values_(static_cast<const T*>(x.data) + token * x.stride), length_(static_cast<int>(x.cols)) {
#pragma unroll
    for (int i = 0; i < kThreadVectors; ++i) kept_[i] = load(index_of(i));
  }

  // Calls visit(vector, index), in whole warps if `WholeWarps`. Values past the row's end are 0.
  template <bool WholeWarps = false, class Visit>
  __device__ void for_each_vector(const Visit& visit) const {
    const auto present = [&](int index) { return inputs_from(WholeWarps ? index - lane_index() : index) > 0; };
#pragma unroll
    for (int i = 0; i < kThreadVectors; ++i) {
      if (present(index_of(i))) visit(kept_[i], index_of(i));
    }
#pragma unroll 1
    for (int index = index_of(kThreadVectors); present(index); index += static_cast<int>(blockDim.x)) {
      visit(has_norm_ ? normalized(load(index), index) : load(index), index);
    }
  }

  // From here on the vectors are the normalized ones.
  __device__ Moments normalize() {
    // The second round mends the rounding of the first one's mean, which shows where the mean dwarfs the deviation.
#pragma unroll 1
    for (int round = 0; round < (norm_.centres ? 2 : 1); ++round) moments_ = moments_around(moments_.mean);
    has_norm_ = true;
#pragma unroll
    for (int i = 0; i < kThreadVectors; ++i) kept_[i] = normalized(kept_[i], index_of(i));
    return moments_;
  }

  // The least and the greatest of this thread's values and 0.
  [[nodiscard]] __device__ float2 range() const {
    Pair<T> least = as_pair<T>(0);
    Pair<T> greatest = least;
    for_each_vector([&](const Vector<T>& vector, int) {
#pragma unroll
      for (const std::uint32_t word : vector.words) {
        least = __hmin2(least, as_pair<T>(word));
        greatest = __hmax2(greatest, as_pair<T>(word));
      }
    });
    return {fminf(least.x, least.y), fmaxf(greatest.x, greatest.y)};
  }

 private:
  __device__ static int index_of(int turn) { return static_cast<int>(turn * blockDim.x + threadIdx.x); }
  [[nodiscard]] __device__ int inputs_from(int index) const { return length_ - index * kVectorSize; }

  [[nodiscard]] __device__ Vector<T> load(int index) const {
    return Vector<T>::load(values_ + index * kVectorSize, inputs_from(index));
  }

  [[nodiscard]] __device__ Values centred(const Vector<T>& vector, int index, float centre) const {
    return transform(vector.values(), [&](float value, int i) { return i < inputs_from(index) ? value - centre : 0; });
  }

  [[nodiscard]] __device__ Vector<T> normalized(const Vector<T>& vector, int index) const {
    const Vector<T> plain = Vector<T>::rounded(transform(centred(vector, index, moments_.mean), [&](float value, int) {
      return times(value, moments_.inverse_deviation);
    }));
    if (norm_.weight.empty()) return plain;
    const Values weights = Vector<T>::load(norm_.weight.row<T>() + index * kVectorSize, inputs_from(index)).values();
    return Vector<T>::rounded(transform(plain.values(), [&](float value, int i) { return times(value, weights[i]); }));
  }

  [[nodiscard]] __device__ Moments moments_around(float centre) const {
    float2 sums{};
    for_each_vector([&](const Vector<T>& vector, int index) {
      float2 part{};
#pragma unroll
      for (const float value : centred(vector, index, centre)) part = {part.x + value, fmaf(value, value, part.y)};
      sums = Add()(sums, part);
    });
    const float4 moments = reduce(sums, Add(), [&](float2 total) {
      const float drift = norm_.centres ? total.x / static_cast<float>(length_) : 0;
      const float variance = fmaxf(total.y / static_cast<float>(length_) - drift * drift, 0);
      return float4{centre + drift, 1 / sqrtf(variance + norm_.epsilon)};
    });
    return {moments.x, moments.y};
  }

  const Norm& norm_;
  const T* values_;
  int length_;
  Vector<T> kept_[kThreadVectors];
  Moments moments_;
  bool has_norm_ = false;
};

// The next kernel loads its weights while this one runs.
__device__ inline void begin_pass(const ConstView& norm_weight = {}) {
  constexpr int kLineBytes = 128;
  ptx::pdl_launch_dependents();
  if (threadIdx.x * kLineBytes < norm_weight.cols * size_of(norm_weight.dtype)) {
    ptx::prefetch_l2(norm_weight.row<std::byte>() + threadIdx.x * kLineBytes);
  }
  await_previous_kernel();
}

// A kernel that cannot have a norm has registers to spare.
template <class T, bool MayHaveNorm = true>
__device__ inline Row<T> read_row(const InputPass& pass, std::int64_t token) {
  Row<T> row(pass.x, token, pass.norm);
  if (MayHaveNorm && pass.moments != nullptr) {
    const Moments moments = row.normalize();
    if (threadIdx.x == 0) pass.moments[token] = moments;
  }
  return row;
}

template <class T>
__global__ void __launch_bounds__(kMostThreads) copy_rows(const __grid_constant__ InputPass pass) {
  begin_pass(pass.norm.weight);
  auto* to = reinterpret_cast<Vector<T>*>(pass.to.row<T>(blockIdx.x));
  read_row<T>(pass, blockIdx.x).for_each_vector([&](const Vector<T>& vector, int index) { to[index] = vector; });
}

template <class T>
__global__ void __launch_bounds__(kMostThreads, 2) find_peaks(const __grid_constant__ InputPass pass) {
  begin_pass(pass.norm.weight);
  float2 range{};
#pragma unroll 1
  for (std::int64_t token = blockIdx.x; token < pass.x.rows; token += gridDim.x) {
    range = Widen()(range, read_row<T>(pass, token).range());
  }
  const float4 peak = reduce(range, Widen(), [](float2 all) { return float4{fmaxf(-all.x, all.y)}; });
  if (threadIdx.x == 0) pass.peaks[blockIdx.x] = peak.x;
}

// With `peaks`, the scale is that of the whole tensor.
template <class T, bool HasNorm>
__global__ void __launch_bounds__(kMostThreads, 2) quantize_rows(const __grid_constant__ InputPass pass, int peaks) {
  begin_pass(HasNorm ? pass.norm.weight : ConstView());
  const std::int64_t token = gridDim.x - 1 - blockIdx.x;  // the last rows are the likeliest to be in L2 still
  const Row<T> row = read_row<T, HasNorm>(pass, token);
  float2 range = peaks == 0 ? row.range() : float2{};
  for (auto i = static_cast<int>(threadIdx.x); i < peaks; i += static_cast<int>(blockDim.x)) {
    range.y = fmaxf(range.y, pass.peaks[i]);
  }
  const float4 scaling = reduce(range, Widen(), [&](float2 all) {
    const Scaling found = scaling_of(pass.format, kDType<T>, {all.x, all.y});
    pass.scales[token] = found.scale;
    return float4{found.scale, found.inverse, found.zero};
  });
  const Encoder<T> encoder(pass.format, {scaling.x, scaling.y, scaling.z});
  row.for_each_vector([&](const Vector<T>& vector, int index) { encoder.store(vector, pass, token, index); });
}

// Eight neighbouring lanes have a group of 128, so it needs no barrier.
template <class T>
__device__ inline void quantize_in_group(const InputPass& pass, const Vector<T>& vector, std::int64_t token,
                                         int index) {
  constexpr int kGroupLanes = 8;
  float peak = 0;
#pragma unroll
  for (const float value : vector.values()) peak = fmaxf(peak, fabsf(value));
#pragma unroll
  for (int distance = kGroupLanes / 2; distance > 0; distance /= 2)
    peak = fmaxf(peak, __shfl_xor_sync(~0U, peak, distance));
  if (index * kVectorSize >= pass.x.cols) return;
  // With what is known here, the compiler drops the other rules.
  const Format format{.rule = Rule::fp8,
                      .code = Code::e4m3,
                      .group = kGroupLanes * kVectorSize,
                      .least_scale = pass.format.least_scale,
                      .scale_type = pass.format.scale_type == ScaleType::e8m0 ? ScaleType::e8m0 : ScaleType::f32};
  const Scaling scaling = scaling_of(format, DType::f32, {-peak, peak});
  if (index % kGroupLanes == 0) pass.scales[index / kGroupLanes * pass.group_stride + token] = scaling.scale;
  Encoder<T>(format, scaling).store(vector, pass, token, index);
}

template <class T>
__global__ void __launch_bounds__(kMostThreads, 2) normalize_into_groups(const __grid_constant__ InputPass pass) {
  begin_pass(pass.norm.weight);
  read_row<T>(pass, blockIdx.x).template for_each_vector<true>([&](const Vector<T>& vector, int index) {
    quantize_in_group(pass, vector, blockIdx.x, index);
  });
}

// Without a norm a row may span several blocks, which shortens a few tokens' latency.
constexpr int kGroupThreads = 128;

template <class T>
__global__ void __launch_bounds__(kGroupThreads)
    quantize_groups(const __grid_constant__ InputPass pass, Divisor row_warps) {
  const std::int64_t rows = pass.row_count != nullptr ? *pass.row_count : pass.x.rows;
  begin_pass();
  const auto warp =
      static_cast<int>((gridDim.x - 1 - blockIdx.x) * (kGroupThreads / kWarpSize) + threadIdx.x / kWarpSize);
  const int token = warp / row_warps;
  if (token >= rows) return;
  const int index = warp % row_warps * kWarpSize + lane_index();
  const T* const first = static_cast<const T*>(pass.x.data) + token * pass.x.stride + index * kVectorSize;
  quantize_in_group(pass, Vector<T>::load(first, static_cast<int>(pass.x.cols) - index * kVectorSize), token, index);
}

LaunchShape shape_of(std::int64_t blocks, const InputPass& pass) {
  const std::int64_t threads = round_up(ceil_div(pass.x.cols, kThreadVectors * kVectorSize), kWarpSize);
  return {dim3(static_cast<unsigned>(blocks)), static_cast<int>(std::min<std::int64_t>(threads, kMostThreads)), 0, 1,
          true};
}

template <class T>
void launch_groups(const InputPass& pass, Stream stream) {
  if (pass.moments != nullptr) return launch(normalize_into_groups<T>, shape_of(pass.x.rows, pass), stream, pass);
  const std::int64_t row_warps = ceil_div(pass.x.cols, kWarpSize * kVectorSize);
  const auto blocks = static_cast<unsigned>(ceil_div(pass.x.rows * row_warps, kGroupThreads / kWarpSize));
  launch(quantize_groups<T>, {dim3(blocks), kGroupThreads, 0, 1, true}, stream, pass,
         Divisor(static_cast<int>(row_warps)));
}

template <class T>
void launch_as(const InputPass& pass, Stream stream) {
  const std::int64_t tokens = pass.x.rows;
  const Format& format = pass.format;
  if (!format.quantized()) return launch(copy_rows<T>, shape_of(tokens, pass), stream, pass);
  if constexpr (!std::is_same_v<T, float>) {
    if (format.group > 0) return launch_groups<T>(pass, stream);
    const bool shares_scale = format.group == kPerTensor && format.static_scale == 0 && tokens > 1;
    const auto peaks = static_cast<int>(shares_scale ? peak_count(tokens) : 0);
    if (peaks > 0) {
      launch(find_peaks<T>, shape_of(peaks, pass), stream, pass);
      stream.overlap = true;
    }
    launch(pass.moments != nullptr ? quantize_rows<T, true> : quantize_rows<T, false>, shape_of(tokens, pass), stream,
           pass, peaks);
  }
}

}  // namespace

void launch_input_pass(const InputPass& pass, Stream stream) {
  with_element(pass.x.dtype, [&]<class T>(T) { launch_as<T>(pass, stream); });
}

}  // namespace nibblebench::quant::cuda
