// CUDA's calls on streams and events, carried out by the simulated GPU.
#include "comm/simulated/api.hpp"

namespace throng {
namespace {

bool has_communicating_stream = false;

}  // namespace

const char* cudaGetErrorString(cudaError_t /*error*/) { return "communicators on two streams can deadlock"; }

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = *highest = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int /*priority*/) {
  if (has_communicating_stream) return cudaErrorNotSupported;
  has_communicating_stream = true;
  *stream = &simulator::communicating();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) {
  has_communicating_stream = false;
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (*event != nullptr) stream->wait_for(*event);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new simulator::Event;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = stream->mark();
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return simulator::try_to_reach(*event) ? cudaSuccess : cudaErrorNotReady;
}

}  // namespace throng
