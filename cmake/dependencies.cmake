include(${CMAKE_CURRENT_LIST_DIR}/resolve_dependencies.cmake)

nibblebench_dependency(benchmark MINIMUM 1.8 TARGET benchmark::benchmark CONDA benchmark=1.9.5
  URL https://github.com/google/benchmark/archive/v1.9.5.tar.gz
  SHA256 9631341c82bac4a288bef951f8b26b41f69021794184ece969f8473977eaa340
  TURN_OFF BENCHMARK_ENABLE_TESTING BENCHMARK_ENABLE_INSTALL BENCHMARK_ENABLE_WERROR)
nibblebench_dependency(hwy MINIMUM 1.2 TARGET hwy::hwy CONDA libhwy=1.4
  URL https://github.com/google/highway/archive/refs/tags/1.4.0.tar.gz
  SHA256 e72241ac9524bb653ae52ced768b508045d4438726a303f10181a38f764a453c
  TURN_OFF HWY_ENABLE_TESTS HWY_ENABLE_EXAMPLES HWY_ENABLE_CONTRIB HWY_ENABLE_INSTALL)
nibblebench_dependency(fmt MINIMUM 10 TARGET fmt::fmt CONDA fmt=12
  URL https://github.com/fmtlib/fmt/archive/12.2.0.tar.gz
  SHA256 8b852bb5aa6e7d8564f9e81394055395dd1d1936d38dfd3a17792a02bebd7af0
  TURN_OFF FMT_INSTALL)
nibblebench_dependency(nlohmann_json MINIMUM 3.11 TARGET nlohmann_json::nlohmann_json CONDA nlohmann_json=3.12
  URL https://github.com/nlohmann/json/archive/v3.12.0.tar.gz
  SHA256 4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187)
nibblebench_dependency(yaml-cpp MINIMUM 0.8 TARGET yaml-cpp::yaml-cpp CONDA yaml-cpp=0.8
  URL https://github.com/jbeder/yaml-cpp/archive/refs/tags/0.8.0.tar.gz
  SHA256 fbe74bbdcee21d656715688706da3c8becfd946d92cd44705cc6098bb23b3a16
  TURN_OFF YAML_CPP_BUILD_TOOLS YAML_CPP_BUILD_CONTRIB YAML_CPP_FORMAT_SOURCE)
nibblebench_dependency(CLI11 MINIMUM 2.4 TARGET CLI11::CLI11 CONDA cli11=2.7
  URL https://github.com/CLIUtils/CLI11/archive/v2.7.2.tar.gz
  SHA256 46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da)
if(NIBBLEBENCH_TESTS)
  # Older releases exit with the number of failures, so four of them would read as "all skipped".
  nibblebench_dependency(Catch2 MINIMUM 3.8 TARGET Catch2::Catch2 CONDA catch2=3.16
    URL https://github.com/catchorg/Catch2/archive/v3.16.0.tar.gz
    SHA256 0957cae5821b17ce07f0833aaa52b5137643a8382203221f363a8303c109af34)
endif()
nibblebench_resolve_dependencies()
set(NIBBLEBENCH_SHIPPED_DEPENDENCIES benchmark fmt hwy yaml-cpp)  # Their binaries are installed with ours.

find_package(OpenMP REQUIRED COMPONENTS CXX)
