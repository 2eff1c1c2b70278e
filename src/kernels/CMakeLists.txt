# A CUDA Kokkos sends whatever links it through nvcc, so it stays private.
throng_layer(kernels PUBLIC throng_core PRIVATE Kokkos::kokkos throng_vectorised)
