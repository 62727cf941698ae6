// A block takes a token. Its threads keep the start of the row in registers between stages, which is all of a row of
// up to 16384 values; the rest is read again from the cache.
#include "nibblebench/common/cuda/launch.cuh"
#include "nibblebench/linear/cuda/finish.cuh"
#include "nibblebench/linear/cuda/piece.cuh"

namespace nibblebench::linear::cuda {
namespace {

constexpr int kMostThreads = 512;
constexpr int kThreadPieces = 2;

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
  __device__ Row(const ConstView& x, std::int64_t token)
      : values_(static_cast<const T*>(x.data) + token * x.stride), length_(static_cast<int>(x.cols)) {
#pragma unroll
    for (int i = 0; i < kThreadPieces; ++i) kept_[i] = load(index_of(i));
  }

  // Calls visit(piece, index). Values past the row's end are 0.
  template <class Visit>
  __device__ void for_each_piece(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < kThreadPieces; ++i) {
      if (inputs_from(index_of(i)) > 0) visit(kept_[i], index_of(i));
    }
#pragma unroll 1
    for (int index = index_of(kThreadPieces); inputs_from(index) > 0; index += static_cast<int>(blockDim.x)) {
      visit(has_norm_ ? normalized(load(index), index) : load(index), index);
    }
  }

  // From here on the pieces are the normalized ones.
  __device__ Moments normalize() {
    // The second round mends the rounding of the first one's mean, which shows where the mean dwarfs the deviation.
#pragma unroll 1
    for (int round = 0; round < 2; ++round) moments_ = moments_around(moments_.mean);
    has_norm_ = true;
#pragma unroll
    for (int i = 0; i < kThreadPieces; ++i) kept_[i] = normalized(kept_[i], index_of(i));
    return moments_;
  }

  // The least and the greatest of this thread's values and 0.
  [[nodiscard]] __device__ float2 range() const {
    Pair<T> least = as_pair<T>(0);
    Pair<T> greatest = least;
    for_each_piece([&](const Piece<T>& piece, int) {
#pragma unroll
      for (const std::uint32_t word : piece.words) {
        least = __hmin2(least, as_pair<T>(word));
        greatest = __hmax2(greatest, as_pair<T>(word));
      }
    });
    return {fminf(least.x, least.y), fmaxf(greatest.x, greatest.y)};
  }

 private:
  __device__ static int index_of(int turn) { return static_cast<int>(turn * blockDim.x + threadIdx.x); }
  [[nodiscard]] __device__ int inputs_from(int index) const { return length_ - index * kPieceInputs; }

  [[nodiscard]] __device__ Piece<T> load(int index) const {
    return Piece<T>::load(values_ + index * kPieceInputs, inputs_from(index));
  }

  [[nodiscard]] __device__ Values centred(const Piece<T>& piece, int index, float centre) const {
    return transform(piece.values(), [&](float value, int i) { return i < inputs_from(index) ? value - centre : 0; });
  }

  [[nodiscard]] __device__ Piece<T> normalized(const Piece<T>& piece, int index) const {
    return Piece<T>::rounded(transform(centred(piece, index, moments_.mean),
                                       [&](float value, int) { return times(value, moments_.inverse_deviation); }));
  }

  [[nodiscard]] __device__ Moments moments_around(float centre) const {
    float2 sums{};
    for_each_piece([&](const Piece<T>& piece, int index) {
      float2 part{};
#pragma unroll
      for (const float value : centred(piece, index, centre)) part = {part.x + value, fmaf(value, value, part.y)};
      sums = Add()(sums, part);
    });
    const float4 moments = reduce(sums, Add(), [&](float2 total) {
      const float drift = total.x / static_cast<float>(length_);
      const float variance = fmaxf(total.y / static_cast<float>(length_) - drift * drift, 0);
      return float4{centre + drift, 1 / sqrtf(variance + kNormEpsilon)};
    });
    return {moments.x, moments.y};
  }

  const T* values_;
  int length_;
  Piece<T> kept_[kThreadPieces];
  Moments moments_;
  bool has_norm_ = false;
};

// The next kernel loads its weights while this one runs.
__device__ inline void begin_pass() {
  release_next_kernel();
  await_previous_kernel();
}

template <class T>
__device__ inline Row<T> read_row(const InputPass& pass, std::int64_t token) {
  Row<T> row(pass.x, token);
  if (pass.moments != nullptr) {
    const Moments moments = row.normalize();
    if (threadIdx.x == 0) pass.moments[token] = moments;
  }
  return row;
}

template <class T>
__global__ void __launch_bounds__(kMostThreads) copy_rows(const __grid_constant__ InputPass pass) {
  begin_pass();
  auto* to = reinterpret_cast<Piece<T>*>(pass.to.row<T>(blockIdx.x));
  read_row<T>(pass, blockIdx.x).for_each_piece([&](const Piece<T>& piece, int index) { to[index] = piece; });
}

template <class T>
__global__ void __launch_bounds__(kMostThreads, 2) find_peaks(const __grid_constant__ InputPass pass) {
  begin_pass();
  float2 range{};
#pragma unroll 1
  for (std::int64_t token = blockIdx.x; token < pass.x.rows; token += gridDim.x) {
    range = Widen()(range, read_row<T>(pass, token).range());
  }
  const float4 peak = reduce(range, Widen(), [](float2 all) { return float4{fmaxf(-all.x, all.y)}; });
  if (threadIdx.x == 0) pass.peaks[blockIdx.x] = peak.x;
}

// With `peaks`, the scale is that of the whole tensor.
template <class T>
__global__ void __launch_bounds__(kMostThreads, 2) quantize_rows(const __grid_constant__ InputPass pass, int peaks) {
  begin_pass();
  const std::int64_t token = gridDim.x - 1 - blockIdx.x;  // the last rows are the likeliest to be in L2 still
  const Row<T> row = read_row<T>(pass, token);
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
  void* to = pass.to.row<std::byte>(token);
  row.for_each_piece([&](const Piece<T>& piece, int index) { encoder.store(piece, pass.encoding, to, index); });
}

template <class T>
__global__ void finish_rows(ConstView from, View to, bool sigmoid) {
  begin_pass();
  const std::int64_t token = blockIdx.x;
  const std::int64_t step = std::int64_t{gridDim.y} * blockDim.x * kPieceInputs;
  for (std::int64_t n = (blockIdx.y * blockDim.x + threadIdx.x) * kPieceInputs; n < to.cols; n += step) {
    const auto count = static_cast<int>(to.cols - n);
    Piece<T> piece = Piece<T>::load(from.row<T>(token) + n, count);
    const auto activate = [](float z, int) { return sigmoid_if(true, z * kSigmoidGain); };
    if (sigmoid) piece = Piece<T>::rounded(transform(piece.values(), activate));
    piece.store(to.row<T>(token) + n, count);
  }
}

LaunchShape shape_of(std::int64_t blocks, const InputPass& pass) {
  const std::int64_t threads = round_up(ceil_div(pass.x.cols, kThreadPieces * kPieceInputs), kWarpSize);
  return {dim3(static_cast<unsigned>(blocks)), static_cast<int>(std::min<std::int64_t>(threads, kMostThreads))};
}

// An SM changes its share of shared memory only when idle, so a product could not start beside a block that chose less.
template <class Kernel, class... Arguments>
void launch_before_product(Kernel kernel, const LaunchShape& shape, Stream stream, const Arguments&... arguments) {
  check_cuda(
      cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared),
      "dividing L1 and shared memory");
  launch(kernel, shape, stream, arguments...);
}

template <class T>
void launch_input_pass_as(const InputPass& pass, bool can_overlap, Stream stream) {
  const std::int64_t tokens = pass.x.rows;
  if (!pass.format.quantized()) return launch_before_product(copy_rows<T>, shape_of(tokens, pass), stream, pass);
  if constexpr (!std::is_same_v<T, float>) {
    const auto peaks = static_cast<int>(pass.format.group == kPerTensor && tokens > 1 ? peak_count(tokens) : 0);
    if (peaks > 0) {
      launch_before_product(find_peaks<T>, shape_of(peaks, pass), stream, pass);
      stream.overlap = can_overlap;
    }
    launch_before_product(quantize_rows<T>, shape_of(tokens, pass), stream, pass, peaks);
  }
}

template <class Visit>
void with_type(DType dtype, const Visit& visit) {
  if (dtype == DType::f32) return visit(0.0F);
  dtype == DType::f16 ? visit(__half()) : visit(__nv_bfloat16());
}

}  // namespace

void launch_input_pass(const InputPass& pass, bool can_overlap, Stream stream) {
  with_type(pass.x.dtype, [&]<class T>(T) { launch_input_pass_as<T>(pass, can_overlap, stream); });
}

void launch_output_pass(ConstView from, View to, bool sigmoid, Stream stream) {
  constexpr int kThreads = 128;
  constexpr std::int64_t kMostBlocksAcross = 1024;
  const std::int64_t across = std::min(ceil_div(to.cols, kThreads * kPieceInputs), kMostBlocksAcross);
  const LaunchShape shape{dim3(static_cast<unsigned>(to.rows), static_cast<unsigned>(across)), kThreads};
  with_type(to.dtype, [&]<class T>(T) { launch(finish_rows<T>, shape, stream, from, to, sigmoid); });
}

}  // namespace nibblebench::linear::cuda
