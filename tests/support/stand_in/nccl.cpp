// NCCL's calls, carried out by MPI on the stream's thread.
#include <gtest/gtest.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <random>

#include "comm/mpi.hpp"
#include "comm/nccl_collectives.hpp"
#include "comm/session.hpp"
#include "core/error.hpp"
#include "core/timer.hpp"
#include "support/stand_in/stand_in.hpp"
#include "support/stand_in/stream.hpp"

using namespace throng;
using test::Bytes;
using test::Operation;

struct ncclComm {
  Communicator ranks;
  test::Launches launches;
};

namespace {

constexpr double kDeadlock_s = 240;

const Communicator* next_ranks = nullptr;
test::Launches next_launches;

struct Message {
  Bytes* bytes;
  int peer;
  bool is_send;
};

struct Group {
  std::shared_ptr<Operation> operation = std::make_shared<Operation>();
  std::vector<Message> messages;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
};
std::unique_ptr<Group> group;

ncclResult_t misuse(const std::string& fault) {
  test::set_last_fault(fault);
  return ncclInvalidUsage;
}

DType dtype(ncclDataType_t type) {
  static const std::map<ncclDataType_t, DType> kTypes{{ncclUint8, DType::kUInt8},      {ncclInt32, DType::kInt32},
                                                      {ncclInt64, DType::kInt64},      {ncclFloat16, DType::kFloat16},
                                                      {ncclFloat32, DType::kFloat32},  {ncclFloat64, DType::kFloat64},
                                                      {ncclBfloat16, DType::kBFloat16}};
  return kTypes.at(type);
}

size_t bytes_of(size_t count, ncclDataType_t type) { return count * size_of(dtype(type)); }

MPI_Op reduction(ncclRedOp_t operation, ncclDataType_t type) {
  const Reduction kind = operation == ncclMax ? Reduction::kMax : Reduction::kMin;
  return mpi_operation(operation == ncclSum ? Reduction::kSum : kind, dtype(type));
}

MPI_Status complete(MPI_Request& request) {
  const Stopwatch waiting;
  MPI_Status status;
  for (int done = 0;; std::this_thread::sleep_for(std::chrono::microseconds(50))) {
    check_mpi(MPI_Test(&request, &done, &status), "MPI_Test");
    if (done != 0) return status;
    if (waiting.seconds() > kDeadlock_s) throw Error("deadlock: a peer never came to this rank's operation");
  }
}

ncclResult_t launch(ncclComm_t comm, cudaStream_t stream, const std::shared_ptr<Operation>& operation) {
  operation->owner = comm;
  try {
    stream->launch(operation);
  } catch (const Error& error) {
    return misuse(error.what());
  }
  if (comm->launches == test::Launches::kBlockUntilDone) stream->run_to(stream->launched());
  return ncclSuccess;
}

/// What all ranks must agree on: the kind of call, its count, its type, and its reduction or root.
using Signature = std::array<int64_t, 4>;
using Start = std::function<int(const Bytes& in, Bytes& out, MPI_Comm ranks, MPI_Request* request)>;

ncclResult_t collective(Signature mine, const void* in, size_t in_bytes, void* out, size_t out_bytes, ncclComm_t comm,
                        cudaStream_t stream, const Start& start) {
  const auto operation = std::make_shared<Operation>();
  const Bytes& input = operation->input(in, in_bytes);
  Bytes& output = operation->output(out, out_bytes);
  operation->run = [mine, comm, start, &input, &output] {
    std::vector<Signature> all(comm->ranks.size());
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(MPI_Iallgather(&mine, sizeof(mine), MPI_BYTE, all.data(), sizeof(mine), MPI_BYTE, mpi_handle(comm->ranks),
                             &request),
              "MPI_Iallgather");
    complete(request);
    if (std::ranges::count(all, mine) != std::ssize(all)) throw Error("the ranks launched different operations");
    check_mpi(start(input, output, mpi_handle(comm->ranks), &request), "a collective");
    complete(request);
  };
  return launch(comm, stream, operation);
}

void transfer(const std::vector<Message>& messages, MPI_Comm ranks) {
  std::vector<MPI_Request> requests;
  for (const auto& [bytes, peer, is_send] : messages) {
    const int count = mpi_count(std::ssize(*bytes));
    MPI_Request* request = &requests.emplace_back();
    check_mpi(is_send ? MPI_Issend(bytes->data(), count, MPI_BYTE, peer, 0, ranks, request)
                      : MPI_Irecv(bytes->data(), count, MPI_BYTE, peer, 0, ranks, request),
              "a transfer");
  }
  for (size_t i = 0; i < messages.size(); ++i) {
    const MPI_Status status = complete(requests[i]);
    if (messages[i].is_send) continue;
    int count = 0;
    MPI_Get_count(&status, MPI_BYTE, &count);
    if (count != std::ssize(*messages[i].bytes)) throw Error("a send and its receive differ in size");
  }
}

ncclResult_t add_to_group(Message message, ncclComm_t comm, cudaStream_t stream) {
  if (message.peer < 0 || message.peer >= comm->ranks.size()) return misuse("no such peer");
  group->messages.push_back(message);
  group->comm = comm;
  group->stream = stream;
  return ncclSuccess;
}

}  // namespace

std::unique_ptr<Collectives> test::make_stand_in_collectives(const Communicator& ranks, Launches launches) {
  require(mpi_allows_threads(), "MPI lets the stand-in's stream have a thread");
  next_ranks = &ranks;
  next_launches = launches;
  return make_nccl_collectives(ranks, Device{});
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a network error" : "invalid usage";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return test::last_fault(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::mt19937 random(std::random_device{}());
  std::ranges::generate(id->internal, [&] { return static_cast<char>(random()); });
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  for (const ncclUniqueId& other : next_ranks->all_gather(id)) {
    if (!std::ranges::equal(other.internal, id.internal)) return misuse("the ranks hold different ids");
  }
  if (ranks != next_ranks->size() || rank != next_ranks->rank()) return misuse("a rank is not who it says");
  *comm = new ncclComm{next_ranks->duplicate(), next_launches};
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  EXPECT_FALSE(CUstream_st::only->has_undelivered(comm)) << "an operation was never waited for";
  return ncclCommAbort(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  // An operation that is still running uses the communicator.
  if (test::unfinished_operations() == 0 || !CUstream_st::only->fault().empty()) delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*comm*/, ncclResult_t* error) {
  const std::string fault = CUstream_st::only->fault();
  if (!fault.empty()) test::set_last_fault(fault);
  *error = fault.empty() ? ncclSuccess : ncclRemoteError;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t comm, cudaStream_t stream) {
  const int n = mpi_count(static_cast<int64_t>(count));
  return collective({0, n, type, operation}, in, bytes_of(count, type), out, bytes_of(count, type), comm, stream,
                    [=](const Bytes& from, Bytes& to, MPI_Comm ranks, MPI_Request* request) {
                      return MPI_Iallreduce(from.data(), to.data(), n, mpi_type(dtype(type)),
                                            reduction(operation, type), ranks, request);
                    });
}

ncclResult_t ncclBroadcast(const void* in, void* out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  const size_t bytes = bytes_of(count, type);
  const bool is_root = root == comm->ranks.rank();
  const int n = mpi_count(static_cast<int64_t>(bytes));
  return collective({1, n, type, root}, in, is_root ? bytes : 0, out, bytes, comm, stream,
                    [=](const Bytes& from, Bytes& to, MPI_Comm ranks, MPI_Request* request) {
                      std::ranges::copy(from, to.begin());
                      return MPI_Ibcast(to.data(), n, MPI_BYTE, root, ranks, request);
                    });
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count_in, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  const size_t bytes = bytes_of(count_in, type);
  const int n = mpi_count(static_cast<int64_t>(bytes));
  return collective({2, n, type, 0}, in, bytes, out, bytes * comm->ranks.size(), comm, stream,
                    [=](const Bytes& from, Bytes& to, MPI_Comm ranks, MPI_Request* request) {
                      return MPI_Iallgather(from.data(), n, MPI_BYTE, to.data(), n, MPI_BYTE, ranks, request);
                    });
}

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count_out, ncclDataType_t type, ncclRedOp_t operation,
                               ncclComm_t comm, cudaStream_t stream) {
  const size_t bytes = bytes_of(count_out, type);
  const int n = mpi_count(static_cast<int64_t>(count_out));
  return collective({3, n, type, operation}, in, bytes * comm->ranks.size(), out, bytes, comm, stream,
                    [=](const Bytes& from, Bytes& to, MPI_Comm ranks, MPI_Request* request) {
                      return MPI_Ireduce_scatter_block(from.data(), to.data(), n, mpi_type(dtype(type)),
                                                       reduction(operation, type), ranks, request);
                    });
}

ncclResult_t ncclSend(const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  if (group == nullptr) return misuse("a send outside a group");
  return add_to_group({&group->operation->input(in, bytes_of(count, type)), peer, true}, comm, stream);
}

ncclResult_t ncclRecv(void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  if (group == nullptr) return misuse("a receive outside a group");
  return add_to_group({&group->operation->output(out, bytes_of(count, type)), peer, false}, comm, stream);
}

ncclResult_t ncclGroupStart() {
  group = std::make_unique<Group>();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const std::unique_ptr<Group> ended = std::move(group);
  if (ended->messages.empty()) return ncclSuccess;
  ended->operation->run = [messages = ended->messages, ranks = mpi_handle(ended->comm->ranks)] {
    transfer(messages, ranks);
  };
  return launch(ended->comm, ended->stream, ended->operation);
}
