// Marks small functions that both the host and a GPU kernel call, in headers that know nothing of Kokkos.
#pragma once

#ifdef __CUDACC__
#define THRONG_PORTABLE __host__ __device__ inline
#else
#define THRONG_PORTABLE inline
#endif
