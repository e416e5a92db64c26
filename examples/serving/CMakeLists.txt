# It needs only the header's types.
add_library(tpo-paged-attention MODULE attention.c)
target_include_directories(tpo-paged-attention PRIVATE
  $<TARGET_PROPERTY:tpo::runtime,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(tpo-paged-attention PRIVATE m)
