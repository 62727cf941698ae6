target_sources(nibblebench_tests PRIVATE targets.cpp text_forms.cpp)

# scripts/fuzz links this with libFuzzer. Any other build only compiles its main.
add_library(nibblebench_fuzz_main OBJECT main.cpp)
nibblebench_compile_options(nibblebench_fuzz_main)
target_include_directories(nibblebench_fuzz_main PUBLIC ..)
target_link_libraries(nibblebench_fuzz_main PUBLIC nibblebench::io nibblebench::tuning fmt::fmt)

if(NIBBLEBENCH_LIBFUZZER)
  # Recipe strings need none of their family's kernels.
  add_executable(nibblebench_fuzz targets.cpp text_forms.cpp ../support/temp_folder.cpp
    ${PROJECT_SOURCE_DIR}/kernels/linear/recipe.cpp)
  nibblebench_compile_options(nibblebench_fuzz)
  target_link_libraries(nibblebench_fuzz PRIVATE nibblebench_fuzz_main -fsanitize=fuzzer)
  # Tracing the comparisons of the edit distance would take most of the time, and teach nothing.
  set_property(SOURCE ${PROJECT_SOURCE_DIR}/lib/core/spelling.cpp TARGET_DIRECTORY nibblebench_core
    PROPERTY COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
endif()
