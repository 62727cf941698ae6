add_subdirectory(core)
add_subdirectory(device)
add_subdirectory(io)
