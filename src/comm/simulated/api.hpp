// The calls of NCCL and of CUDA's runtime that the NCCL back end makes, for the simulated GPU. They are in Throng's
// namespace, so they cannot be mistaken for those of a real library that LibTorch may have loaded.
#pragma once

#include <cstddef>

#include "core/buffer.hpp"
#include "simulator/stream.hpp"

namespace throng {

enum cudaError_t { cudaSuccess, cudaErrorNotReady, cudaErrorNotSupported };
using cudaStream_t = simulator::Stream*;
using cudaEvent_t = simulator::Event*;
constexpr unsigned cudaStreamNonBlocking = 1;
constexpr unsigned cudaEventDisableTiming = 2;

const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError();
cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest);
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
/// The back end waits by polling this, so it counts as a wait.
cudaError_t cudaEventQuery(cudaEvent_t event);

enum ncclResult_t { ncclSuccess, ncclInvalidUsage, ncclRemoteError };
enum ncclRedOp_t { ncclSum, ncclMax, ncclMin };  // in the order of Reduction
using ncclDataType_t = DType;
constexpr DType ncclUint8 = DType::kUInt8;
constexpr DType ncclInt32 = DType::kInt32;
constexpr DType ncclInt64 = DType::kInt64;
constexpr DType ncclBfloat16 = DType::kBFloat16;
constexpr DType ncclFloat16 = DType::kFloat16;
constexpr DType ncclFloat32 = DType::kFloat32;
constexpr DType ncclFloat64 = DType::kFloat64;
using ncclComm_t = struct SimulatedComm*;
struct ncclUniqueId {
  uint64_t number;
};

const char* ncclGetErrorString(ncclResult_t result);
const char* ncclGetLastError(ncclComm_t comm);
ncclResult_t ncclGetUniqueId(ncclUniqueId* id);
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank);
ncclResult_t ncclCommDestroy(ncclComm_t comm);
ncclResult_t ncclCommAbort(ncclComm_t comm);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error);
ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclBroadcast(const void* in, void* out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream);
ncclResult_t ncclAllGather(const void* in, void* out, size_t count_in, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream);
ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count_out, ncclDataType_t type, ncclRedOp_t operation,
                               ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclSend(const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream);
ncclResult_t ncclRecv(void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclGroupStart();
ncclResult_t ncclGroupEnd();

}  // namespace throng
