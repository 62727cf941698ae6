add_subdirectory(common)
add_subdirectory(dense)
add_subdirectory(w4a16)
add_subdirectory(unpack)
