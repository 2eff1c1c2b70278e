#include "comm/nccl_collectives.hpp"

#include <algorithm>
#include <array>
#include <exception>

#include "comm/nccl_stream.hpp"
#include "core/error.hpp"

namespace throng {
namespace {

/// NCCL's equivalents of DType and Reduction, in the order of those enums.
constexpr std::array kTypes{ncclUint8, ncclInt32, ncclInt64, ncclBfloat16, ncclFloat16, ncclFloat32, ncclFloat64};
constexpr std::array kReductions{ncclSum, ncclMax, ncclMin};

ncclDataType_t type_of(const Buffer& buffer) { return kTypes.at(static_cast<size_t>(buffer.type)); }

class NcclCollectives final : public Collectives {
 public:
  NcclCollectives(const Communicator& ranks, const Device& device)
      : rank_(ranks.rank()), size_(ranks.size()), space_(device.space), stream_(NcclStream::of(device)) {
    // Creating a communicator allocates, which may wait for the whole GPU, so pending operations finish first.
    stream_->finish_communicating();
    ncclUniqueId id{};
    if (ranks.is_root()) check_nccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
    ranks.broadcast(host_buffer(std::as_writable_bytes(std::span(&id, 1))));
    check_nccl(ncclCommInitRank(&handle_, size_, id, rank_), "ncclCommInitRank");
    stream_->watch(handle_);
  }

  NcclCollectives(const NcclCollectives&) = delete;
  NcclCollectives& operator=(const NcclCollectives&) = delete;

  ~NcclCollectives() override {
    // ncclCommDestroy waits for the other ranks, so it would hang if this rank alone is unwinding from an exception.
    const bool unwinding = std::uncaught_exceptions() > 0;
    if (!unwinding) stream_->finish_communicating();
    stream_->forget(handle_);
    unwinding ? ncclCommAbort(handle_) : ncclCommDestroy(handle_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  Ticket all_reduce(Buffer values, Reduction reduction) override {
    require(size_of(values.type) != 2 || reduction == Reduction::kSum, "a reduction of 16-bit values must be a sum");
    if (size_ == 1 || values.size() == 0) return {};
    return launch("ncclAllReduce", [=, this](cudaStream_t stream) {
      return ncclAllReduce(data(values), data(values), values.size(), type_of(values),
                           kReductions.at(static_cast<size_t>(reduction)), handle_, stream);
    });
  }

  Ticket broadcast(Buffer values, int root) override {
    if (size_ == 1 || values.size() == 0) return {};
    return launch("ncclBroadcast", [=, this](cudaStream_t stream) {
      return ncclBroadcast(data(values), data(values), values.size(), type_of(values), root, handle_, stream);
    });
  }

  Ticket all_gather(Buffer mine, Buffer all) override {
    require(all.bytes() == mine.bytes() * size_, "a gather must have one equal part for each rank");
    if (mine.size() == 0) return {};
    return launch("ncclAllGather", [=, this](cudaStream_t stream) {
      return ncclAllGather(data(mine), data(all), mine.size(), type_of(mine), handle_, stream);
    });
  }

  Ticket reduce_scatter(Buffer all, Buffer mine) override {
    require(all.bytes() == mine.bytes() * size_, "a scatter must have one equal part for each rank");
    if (mine.size() == 0) return {};
    return launch("ncclReduceScatter", [=, this](cudaStream_t stream) {
      return ncclReduceScatter(data(all), data(mine), mine.size(), type_of(mine), ncclSum, handle_, stream);
    });
  }

  Ticket exchange(std::span<const Transfer> transfers) override {
    if (std::ranges::all_of(transfers, [](const Transfer& transfer) { return transfer.buffer.size() == 0; })) return {};
    return launch("ncclGroupEnd", [this, kept = std::vector(transfers.begin(), transfers.end())](cudaStream_t stream) {
      check_nccl(ncclGroupStart(), "ncclGroupStart");
      for (const Transfer& transfer : kept) add_to_group(transfer, stream);
      return ncclGroupEnd();
    });
  }

  void wait(Ticket ticket) override { stream_->wait(ticket); }
  /// There is nothing to do, since NCCL's own threads and kernels move the data.
  void progress() override {}
  void synchronise() override { stream_->finish_computing(); }

 private:
  void* data(const Buffer& buffer) const {
    require(buffer.space == space_, "NCCL's buffers must be in device memory");
    return buffer.data;
  }

  template <class Call>
  Ticket launch(const char* name, const Call& call) {
    return stream_->start([name, call](cudaStream_t stream) { check_nccl(call(stream), name); });
  }

  void add_to_group(const Transfer& transfer, cudaStream_t stream) {
    const auto& [direction, peer, buffer] = transfer;
    if (buffer.size() == 0) return;
    if (direction == Transfer::Direction::kSend) {
      check_nccl(ncclSend(data(buffer), buffer.size(), type_of(buffer), peer, handle_, stream), "ncclSend");
    } else {
      check_nccl(ncclRecv(data(buffer), buffer.size(), type_of(buffer), peer, handle_, stream), "ncclRecv");
    }
  }

  int rank_;
  int size_;
  Space space_;
  std::shared_ptr<NcclStream> stream_;
  ncclComm_t handle_ = nullptr;
};

}  // namespace

std::unique_ptr<Collectives> make_nccl_collectives(const Communicator& ranks, const Device& device) {
  return std::make_unique<NcclCollectives>(ranks, device);
}

}  // namespace throng
