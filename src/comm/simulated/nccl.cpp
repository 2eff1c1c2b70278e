// NCCL's calls, carried out by MPI when the simulated GPU's stream gets to them.
#include "comm/simulated/nccl.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <random>
#include <thread>

#include "comm/mpi.hpp"
#include "comm/nccl_collectives.hpp"
#include "comm/simulated/api.hpp"
#include "core/error.hpp"

namespace throng {

struct SimulatedComm {
  std::shared_ptr<const Communicator> ranks;  ///< shared with its queued operations
  NcclLaunches launches;
};

namespace {

using Bytes = std::vector<std::byte>;

/// Works on copies of the caller's memory, and touches that memory only when it could first start and when it has run.
class Operation {
 public:
  Bytes& input(const void* data, size_t bytes) { return add(const_cast<void*>(data), bytes, /*is_output=*/false); }
  Bytes& output(void* data, size_t bytes) { return add(data, bytes, /*is_output=*/true); }

  void claim_buffers() {
    for (Part& part : parts_) part.copy.assign(part.memory.begin(), part.memory.end());
    for (const Part& part : parts_) {
      if (part.is_output) std::ranges::fill(part.memory, std::byte{0xFF});
    }
    for (Part& part : parts_) part.left.assign(part.memory.begin(), part.memory.end());
  }

  void deliver() const {
    for (const Part& part : parts_) {
      if (std::ranges::equal(part.memory, part.left)) continue;
      throw Error("an {} of a collective was written to before the wait for it", part.is_output ? "output" : "input");
    }
    for (const Part& part : parts_) {
      if (part.is_output) std::ranges::copy(part.copy, part.memory.begin());
    }
  }

 private:
  struct Part {
    std::span<std::byte> memory;
    bool is_output;
    Bytes copy;  ///< the input as it was claimed, or the output once it has arrived
    Bytes left;  ///< what the claim left in `memory`
  };

  Bytes& add(void* data, size_t bytes, bool is_output) {
    return parts_.emplace_back(Part{{static_cast<std::byte*>(data), bytes}, is_output, {}, {}}).copy;
  }

  std::deque<Part> parts_;
};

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
/// NCCL finds its peers from an id. MPI needs their communicator, so this holds it for the next ncclCommInitRank().
SimulatedComm next_comm;
std::string last_error;

ncclResult_t misuse(const char* fault) {
  last_error = fault;
  return ncclInvalidUsage;
}

/// Ranks often outnumber the cores here, so it sleeps. The watchdog ends a wait for a peer that never comes.
MPI_Status complete(MPI_Request& request) {
  MPI_Status status;
  for (int done = 0;; std::this_thread::sleep_for(std::chrono::microseconds(50))) {
    check_mpi(MPI_Test(&request, &done, &status), "MPI_Test");
    if (done != 0) return status;
  }
}

ncclResult_t launch(ncclComm_t comm, cudaStream_t stream, const std::shared_ptr<Operation>& operation,
                    const std::function<void(const Communicator&)>& exchange) {
  simulator::Stream& computing = simulator::computing();
  if (!stream->follows(computing)) return misuse("an operation may start before its input is computed");
  computing.launch([operation] { operation->claim_buffers(); }, /*launches=*/0);
  stream->wait_for(computing.mark());
  stream->launch(
      [operation, exchange, ranks = comm->ranks] {
        try {
          exchange(*ranks);
          operation->deliver();
        } catch (const Error& error) {
          simulator::fail(error.what());
        }
      },
      /*launches=*/0);  // the back end has counted it
  if (comm->launches == NcclLaunches::kBlockUntilDone) simulator::try_to_reach(stream->mark());
  return ncclSuccess;
}

/// What all ranks must agree on.
struct Signature {
  enum Call { kAllReduce, kBroadcast, kAllGather, kReduceScatter } call;
  int count;
  DType type;
  int reduction_or_root = 0;

  bool operator==(const Signature&) const = default;
};

using Start = std::function<int(const Bytes& in, Bytes& out, MPI_Comm ranks, MPI_Request* request)>;

ncclResult_t collective(Signature mine, const void* in, size_t in_count, void* out, size_t out_count, ncclComm_t comm,
                        cudaStream_t stream, const Start& start) {
  const auto operation = std::make_shared<Operation>();
  const Bytes& input = operation->input(in, in_count * size_of(mine.type));
  Bytes& output = operation->output(out, out_count * size_of(mine.type));
  return launch(comm, stream, operation, [mine, start, &input, &output](const Communicator& ranks) {
    std::vector<Signature> all(ranks.size());
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(
        MPI_Iallgather(&mine, sizeof(mine), MPI_BYTE, all.data(), sizeof(mine), MPI_BYTE, mpi_handle(ranks), &request),
        "MPI_Iallgather");
    complete(request);
    if (std::ranges::count(all, mine) != std::ssize(all)) throw Error("the ranks launched different operations");
    check_mpi(start(input, output, mpi_handle(ranks), &request), "a collective");
    complete(request);
  });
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
  if (message.peer < 0 || message.peer >= comm->ranks->size()) return misuse("no such peer");
  group->messages.push_back(message);
  group->comm = comm;
  group->stream = stream;
  return ncclSuccess;
}

int count_of(size_t count) { return mpi_count(static_cast<int64_t>(count)); }

MPI_Op reduction(ncclRedOp_t operation, DType type) { return mpi_operation(static_cast<Reduction>(operation), type); }

}  // namespace

std::unique_ptr<Collectives> make_simulated_collectives(const Communicator& ranks, const Device& device,
                                                        NcclLaunches launches) {
  // Other ranks may need this one's queued operations to get here, and a real GPU would run them unasked.
  simulator::reach(simulator::communicating().mark());
  next_comm = {std::make_shared<Communicator>(ranks.duplicate()), launches};
  return make_nccl_collectives(ranks, device);
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "the simulated GPU has stopped" : "invalid usage";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_error.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  id->number = std::random_device{}();
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  SimulatedComm made = std::move(next_comm);
  for (const ncclUniqueId& other : made.ranks->all_gather(id)) {
    if (other.number != id.number) return misuse("the ranks hold different ids");
  }
  if (ranks != made.ranks->size() || rank != made.ranks->rank()) return misuse("a rank is not who it says");
  *comm = new SimulatedComm(std::move(made));
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) { return ncclCommAbort(comm); }

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*comm*/, ncclResult_t* error) {
  const std::string failure = simulator::failure();
  if (!failure.empty()) last_error = failure + '.';
  *error = failure.empty() ? ncclSuccess : ncclRemoteError;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t comm, cudaStream_t stream) {
  const int n = count_of(count);
  return collective({Signature::kAllReduce, n, type, operation}, in, count, out, count, comm, stream,
                    [=](const Bytes& from, Bytes& to, MPI_Comm ranks, MPI_Request* request) {
                      return MPI_Iallreduce(from.data(), to.data(), n, mpi_type(type), reduction(operation, type),
                                            ranks, request);
                    });
}

ncclResult_t ncclBroadcast(const void* in, void* out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  const bool is_root = root == comm->ranks->rank();
  return collective({Signature::kBroadcast, count_of(count), type, root}, in, is_root ? count : 0, out, count, comm,
                    stream, [=](const Bytes& from, Bytes& to, MPI_Comm ranks, MPI_Request* request) {
                      std::ranges::copy(from, to.begin());
                      return MPI_Ibcast(to.data(), count_of(to.size()), MPI_BYTE, root, ranks, request);
                    });
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count_in, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return collective({Signature::kAllGather, count_of(count_in), type}, in, count_in, out,
                    count_in * comm->ranks->size(), comm, stream,
                    [](const Bytes& from, Bytes& to, MPI_Comm ranks, MPI_Request* request) {
                      const int n = count_of(from.size());
                      return MPI_Iallgather(from.data(), n, MPI_BYTE, to.data(), n, MPI_BYTE, ranks, request);
                    });
}

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count_out, ncclDataType_t type, ncclRedOp_t operation,
                               ncclComm_t comm, cudaStream_t stream) {
  const int n = count_of(count_out);
  return collective({Signature::kReduceScatter, n, type, operation}, in, count_out * comm->ranks->size(), out,
                    count_out, comm, stream, [=](const Bytes& from, Bytes& to, MPI_Comm ranks, MPI_Request* request) {
                      return MPI_Ireduce_scatter_block(from.data(), to.data(), n, mpi_type(type),
                                                       reduction(operation, type), ranks, request);
                    });
}

ncclResult_t ncclSend(const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  if (group == nullptr) return misuse("a send outside a group");
  return add_to_group({&group->operation->input(in, count * size_of(type)), peer, true}, comm, stream);
}

ncclResult_t ncclRecv(void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  if (group == nullptr) return misuse("a receive outside a group");
  return add_to_group({&group->operation->output(out, count * size_of(type)), peer, false}, comm, stream);
}

ncclResult_t ncclGroupStart() {
  group = std::make_unique<Group>();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const std::unique_ptr<Group> ended = std::move(group);
  if (ended->messages.empty()) return ncclSuccess;
  return launch(ended->comm, ended->stream, ended->operation,
                [messages = ended->messages](const Communicator& ranks) { transfer(messages, mpi_handle(ranks)); });
}

}  // namespace throng
