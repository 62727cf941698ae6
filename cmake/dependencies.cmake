# Each dependency comes from the first of: an installed package, conda-forge, its pinned source release.
set(NIBBLEBENCH_CONDA_PREFIX ${PROJECT_SOURCE_DIR}/.deps/env CACHE PATH "Where conda-forge packages are installed")
list(APPEND CMAKE_PREFIX_PATH ${NIBBLEBENCH_CONDA_PREFIX})

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(benchmark 1.8 CONFIG REQUIRED)
find_package(Catch2 3 CONFIG REQUIRED)
find_package(hwy 1.2 CONFIG REQUIRED)
find_package(fmt 10 CONFIG REQUIRED)
find_package(nlohmann_json 3.11 CONFIG REQUIRED)
find_package(CLI11 2.4 CONFIG REQUIRED)

# conda-forge's libraries need the newer libstdc++ that lies beside them.
add_link_options(-L${NIBBLEBENCH_CONDA_PREFIX}/lib)
