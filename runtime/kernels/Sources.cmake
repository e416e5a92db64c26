# tpo_kernel_sources(VARIABLE descriptors|cpu|cuda|reference)
# Lists the files under kernels/ that belong to one library, from the caller's folder. Their names
# decide: *Cpu.cpp is CPU code; *.cu, *Cuda.cpp and all under cuda/ is CUDA code;
# *Reference.cpp is the harness's; and the rest describes the kernels, to the compiler too.
function(tpo_kernel_sources variable library)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
    ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/*.cpp ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/*.cu)
  set(cpu_names "Cpu\\.cpp$")
  set(cuda_names "Cuda\\.cpp$|\\.cu$|/cuda/")
  set(reference_names "Reference\\.cpp$")
  if(library STREQUAL "descriptors")
    list(FILTER files EXCLUDE REGEX "${cpu_names}|${cuda_names}|${reference_names}")
  else()
    list(FILTER files INCLUDE REGEX "${${library}_names}")
  endif()
  set(${variable} ${files} PARENT_SCOPE)
endfunction()
