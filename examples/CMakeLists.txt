add_executable(tpo-embed-example embed.c)
set_target_properties(tpo-embed-example PROPERTIES C_STANDARD 11)
target_link_libraries(tpo-embed-example PRIVATE tpo-runtime Threads::Threads)
add_subdirectory(engine)
