add_subdirectory(common)
