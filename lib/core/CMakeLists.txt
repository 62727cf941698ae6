nibblebench_library(core SOURCES dtype.cpp params.cpp tensor.cpp)
target_compile_definitions(nibblebench_core PUBLIC NIBBLEBENCH_HAS_CUDA=$<BOOL:${NIBBLEBENCH_HAS_CUDA}>)
