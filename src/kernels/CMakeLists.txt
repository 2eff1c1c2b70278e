# A CUDA Kokkos sends whatever links it through nvcc, so it stays private.
throng_layer(kernels HEADERS Kokkos_Core.hpp PUBLIC throng_simulator PRIVATE Kokkos::kokkos throng_vectorised)

option(THRONG_TEAM_KERNELS "For tests: run the GPU's team loops on a CPU" OFF)
mark_as_advanced(THRONG_TEAM_KERNELS)
if(THRONG_TEAM_KERNELS AND NOT THRONG_CUDA)
  target_compile_definitions(throng_kernels PRIVATE THRONG_TEAM_KERNELS)
endif()
