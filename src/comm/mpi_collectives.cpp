#include "comm/mpi_collectives.hpp"

#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "comm/mpi.hpp"
#include "core/error.hpp"
#include "core/partition.hpp"

namespace throng {
namespace {

constexpr int kExchangeTag = 0;
/// Each pending reduction uses two tags of its own, and MPI guarantees tags only up to 32,767.
constexpr int kMostPendingReductions = 16000;

int count(const Buffer& buffer) {
  require(buffer.space == Space::kHost, "MPI's buffers must be in host memory");
  return mpi_count(buffer.size());
}

/// Open MPI's non-blocking reductions are trees, whose root moves the whole buffer log2(ranks) times. So reductions are
/// built from point-to-point messages: each rank reduces one part of the buffer, and in an all-reduce then sends that
/// part to all others. In each stage a rank sends (ranks - 1) / ranks of the buffer, as in NCCL's rings.
struct PartReduction {
  Buffer all;   ///< [elements, 1] this rank's input, in any type
  Buffer mine;  ///< [elements / ranks, 1] this rank's part of the result
  MPI_Op operation;
  bool shares_result;  ///< true for an all-reduce, in which `mine` lies within `all`
  int tag;
  std::unique_ptr<std::byte[]> received;  ///< [ranks - 1, bytes of `mine`] the other ranks' inputs for this part
};

struct Operation {
  std::vector<MPI_Request> requests;
  std::optional<PartReduction> reduction;  ///< set while a reduction is in its first stage
};

class MpiCollectives final : public Collectives {
 public:
  explicit MpiCollectives(const Communicator& ranks) : ranks_(ranks.duplicate()), handle_(mpi_handle(ranks_)) {}

  int rank() const override { return ranks_.rank(); }
  int size() const override { return ranks_.size(); }

  Ticket all_reduce(Buffer values, Reduction reduction) override {
    if (size() == 1) return {};
    const Buffer all = flattened(values);
    return start_reduction(all, part_of(all, rank()), reduction, /*shares_result=*/true);
  }

  Ticket broadcast(Buffer values, int root) override {
    const Ticket ticket = open_ticket();
    check_mpi(MPI_Ibcast(values.data, count(values), mpi_type(values.type), root, handle_, add_request(ticket)),
              "MPI_Ibcast");
    return ticket;
  }

  Ticket all_gather(Buffer mine, Buffer all) override {
    require(all.bytes() == mine.bytes() * size(), "a gather must have one equal part for each rank");
    const Ticket ticket = open_ticket();
    check_mpi(MPI_Iallgather(mine.data, count(mine), mpi_type(mine.type), all.data, count(mine), mpi_type(mine.type),
                             handle_, add_request(ticket)),
              "MPI_Iallgather");
    return ticket;
  }

  Ticket reduce_scatter(Buffer all, Buffer mine) override {
    require(all.bytes() == mine.bytes() * size(), "a scatter must have one equal part for each rank");
    return start_reduction(flattened(all), flattened(mine), Reduction::kSum, /*shares_result=*/false);
  }

  Ticket exchange(std::span<const Transfer> transfers) override {
    const Ticket ticket = open_ticket();
    for (const Transfer& transfer : transfers) start(transfer, kExchangeTag, pending_[ticket.id]);
    return ticket;
  }

  /// Advances all pending operations, since another rank may be waiting for the second stage of an earlier one.
  void wait(Ticket ticket) override {
    while (pending_.contains(ticket.id)) progress();
  }

  void progress() override {
    for (auto entry = pending_.begin(); entry != pending_.end();) {
      entry = advance(entry->second) ? pending_.erase(entry) : std::next(entry);
    }
  }

  void synchronise() override {}

 private:
  static Buffer flattened(const Buffer& buffer) { return buffer.reshaped(buffer.size(), 1); }

  Buffer part_of(const Buffer& all, int rank) const { return all.slice(Partition(all.rows, size())[rank]); }
  /// Ranks start with different peers, so that they do not all address the same one at once.
  int peer(int distance) const { return (rank() + distance) % size(); }

  Ticket open_ticket() { return {++last_id_}; }
  MPI_Request* add_request(Ticket ticket) { return &pending_[ticket.id].requests.emplace_back(MPI_REQUEST_NULL); }

  void start(const Transfer& transfer, int tag, Operation& operation) const {
    const auto& [direction, other, buffer] = transfer;
    MPI_Request* request = &operation.requests.emplace_back(MPI_REQUEST_NULL);
    if (direction == Transfer::Direction::kSend) {
      check_mpi(MPI_Isend(buffer.data, count(buffer), mpi_type(buffer.type), other, tag, handle_, request),
                "MPI_Isend");
    } else {
      check_mpi(MPI_Irecv(buffer.data, count(buffer), mpi_type(buffer.type), other, tag, handle_, request),
                "MPI_Irecv");
    }
  }

  static Buffer received_from(const PartReduction& reduction, int distance) {
    Buffer terms = reduction.mine;
    terms.data = reduction.received.get() + (distance - 1) * terms.bytes();
    return terms;
  }

  Ticket start_reduction(const Buffer& all, const Buffer& mine, Reduction kind, bool shares_result) {
    const Ticket ticket = open_ticket();
    Operation& operation = pending_[ticket.id];
    const int tag = kExchangeTag + 1 + 2 * static_cast<int>(reductions_++ % kMostPendingReductions);
    const PartReduction& reduction = operation.reduction.emplace(
        PartReduction{all, mine, mpi_operation(kind, all.type), shares_result, tag,
                      std::make_unique_for_overwrite<std::byte[]>((size() - 1) * mine.bytes())});
    for (int distance = 1; distance < size(); ++distance) {
      start({Transfer::Direction::kReceive, peer(distance), received_from(reduction, distance)}, tag, operation);
      start({Transfer::Direction::kSend, peer(distance), part_of(all, peer(distance))}, tag, operation);
    }
    return ticket;
  }

  /// Combines the inputs in a fixed order, and not as they arrived, so that a run repeats bit for bit.
  void combine(const PartReduction& reduction) const {
    const Buffer& mine = reduction.mine;
    if (mine.size() == 0) return;
    if (!reduction.shares_result) std::memcpy(mine.data, part_of(reduction.all, rank()).data, mine.bytes());
    for (int distance = 1; distance < size(); ++distance) {
      check_mpi(MPI_Reduce_local(received_from(reduction, distance).data, mine.data, count(mine), mpi_type(mine.type),
                                 reduction.operation),
                "MPI_Reduce_local");
    }
  }

  /// Returns whether the operation is complete.
  bool advance(Operation& operation) const {
    int done = 0;
    check_mpi(
        MPI_Testall(static_cast<int>(operation.requests.size()), operation.requests.data(), &done, MPI_STATUSES_IGNORE),
        "MPI_Testall");
    if (done == 0 || !operation.reduction) return done != 0;
    const PartReduction reduction = std::move(*operation.reduction);
    operation = {};
    combine(reduction);
    if (!reduction.shares_result) return true;
    for (int distance = 1; distance < size(); ++distance) {
      const int other = peer(distance);
      start({Transfer::Direction::kReceive, other, part_of(reduction.all, other)}, reduction.tag + 1, operation);
      start({Transfer::Direction::kSend, other, reduction.mine}, reduction.tag + 1, operation);
    }
    return false;
  }

  Communicator ranks_;
  MPI_Comm handle_;
  int64_t last_id_ = 0;
  int64_t reductions_ = 0;  ///< picks the tags; unlike last_id_, which exchanges also raise, it is equal on all ranks
  std::map<int64_t, Operation> pending_;
};

}  // namespace

std::unique_ptr<Collectives> make_mpi_collectives(const Communicator& ranks) {
  return std::make_unique<MpiCollectives>(ranks);
}

}  // namespace throng
