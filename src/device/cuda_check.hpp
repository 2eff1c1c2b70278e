// What the files that call CUDA share.
#pragma once

#include <cuda_runtime_api.h>

#include "core/error.hpp"

namespace throng::gpu {

inline void check(cudaError_t code, const char* call) {
  if (code == cudaSuccess) return;
  cudaGetLastError();  // or LibTorch would take it for the failure of its next launch
  throw Error("{} failed: {}. If a kernel is at fault, CUDA_LAUNCH_BLOCKING=1 shows which.", call,
              cudaGetErrorString(code));
}

}  // namespace throng::gpu
