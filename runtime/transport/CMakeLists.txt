add_library(TpoTransport STATIC MirrorTransport.cpp PeerTransport.cpp Recording.cpp)
target_include_directories(TpoTransport PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/../include)
target_link_libraries(TpoTransport PUBLIC TpoPlan Threads::Threads)
