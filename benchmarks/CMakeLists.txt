# All of the program but main, so that another program can add its own variants or families.
nibblebench_library(benchmarks
  SOURCES catalogue.cpp dense.cpp gemm.cpp gemm_summary.cpp options.cpp patch.cpp plan.cpp program.cpp
    row_tuner.cpp table.cpp w4a16.cpp
    linear.cpp lines.cpp rmsnorm_quant.cpp unpack.cpp
    models.cpp saved_outputs.cpp selection.cpp user_tensors.cpp
    sweep.cpp sweep_cases.cpp sweep_report.cpp
  PUBLIC nibblebench::gbench nibblebench::tuning nibblebench::dense nibblebench::w4a16
    nibblebench::io nibblebench::linear nibblebench::rmsnorm_quant nibblebench::unpack
  PRIVATE CLI11::CLI11 hwy::hwy $<TARGET_NAME_IF_EXISTS:CUDA::cublas>)
nibblebench_git_commit(nibblebench_benchmarks)

add_executable(nibblebench main.cpp)
add_executable(nibblebench::nibblebench ALIAS nibblebench)
target_link_libraries(nibblebench PRIVATE nibblebench::benchmarks)
nibblebench_compile_options(nibblebench)
