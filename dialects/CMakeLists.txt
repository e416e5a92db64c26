add_subdirectory(Tpo)
add_subdirectory(Sched)
