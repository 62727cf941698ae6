nibblebench_family(dense SOURCES family.cpp)
