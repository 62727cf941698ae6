nibblebench_family(linear
  SOURCES
    check.cpp family.cpp linear.cpp prune.cpp quantize.cpp recipe.cpp
    cpu/decoders.cpp cpu/pack.cpp cpu/passes.cpp cpu/prepare.cpp
    cuda/packers.cpp
  PRIVATE nibblebench::dense
  CUDA_SOURCES
    cuda/fp8_product.cpp cuda/loop_layer.cpp cuda/loop_product.cpp cuda/prepare.cpp cuda/stages.cpp
    cuda/wide_product.cpp
    cuda/mma.cu cuda/passes.cu cuda/setup.cu cuda/wgmma_bf16_sm90.cu cuda/wgmma_f16_sm90.cu cuda/wgmma_int8_sm90.cu
    cuda/wgmma_folded_sm90.cu cuda/wide_sm90.cu cuda/quantizers.cu
    cuda/sparse/mma.cu cuda/sparse/product.cpp cuda/sparse/tiles.cu cuda/sparse/tiles_sm90.cu
    cuda/sparse/tiles_gemv.cu cuda/sparse/two_of_four.cpp cuda/sparse/wgmma_sm90.cu
  CUDA_PRIVATE CUDA::cublasLt)
