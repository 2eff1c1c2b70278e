#include "comm/mpi_collectives.hpp"

#include <map>
#include <vector>

#include "comm/mpi.hpp"
#include "core/error.hpp"

namespace throng {
namespace {

class MpiCollectives final : public Collectives {
 public:
  explicit MpiCollectives(const Communicator& ranks) : ranks_(ranks.duplicate()), handle_(mpi_handle(ranks_)) {}

  int rank() const override { return ranks_.rank(); }
  int size() const override { return ranks_.size(); }

  Ticket all_reduce(Buffer values, Reduction reduction) override {
    if (size() == 1) return {};
    const Ticket ticket = open_ticket();
    check_mpi(MPI_Iallreduce(MPI_IN_PLACE, values.data, count(values), mpi_type(values.type),
                             mpi_operation(reduction, values.type), handle_, add_request(ticket)),
              "MPI_Iallreduce");
    return ticket;
  }

  Ticket broadcast(Buffer values, int root) override {
    const Ticket ticket = open_ticket();
    check_mpi(MPI_Ibcast(values.data, count(values), mpi_type(values.type), root, handle_, add_request(ticket)),
              "MPI_Ibcast");
    return ticket;
  }

  Ticket all_gather(Buffer mine, Buffer all) override {
    require(all.bytes() == mine.bytes() * size(), "a gather has one part for each rank");
    const Ticket ticket = open_ticket();
    check_mpi(MPI_Iallgather(mine.data, count(mine), mpi_type(mine.type), all.data, count(mine), mpi_type(mine.type),
                             handle_, add_request(ticket)),
              "MPI_Iallgather");
    return ticket;
  }

  Ticket reduce_scatter(Buffer all, Buffer mine) override {
    require(all.bytes() == mine.bytes() * size(), "a scatter has one part for each rank");
    const Ticket ticket = open_ticket();
    check_mpi(MPI_Ireduce_scatter_block(all.data, mine.data, count(mine), mpi_type(mine.type),
                                        mpi_operation(Reduction::kSum, mine.type), handle_, add_request(ticket)),
              "MPI_Ireduce_scatter_block");
    return ticket;
  }

  Ticket exchange(std::span<const Transfer> transfers) override {
    const Ticket ticket = open_ticket();
    for (const auto& [direction, peer, buffer] : transfers) {
      if (direction == Transfer::Direction::kSend) {
        check_mpi(MPI_Isend(buffer.data, count(buffer), mpi_type(buffer.type), peer, 0, handle_, add_request(ticket)),
                  "MPI_Isend");
      } else {
        check_mpi(MPI_Irecv(buffer.data, count(buffer), mpi_type(buffer.type), peer, 0, handle_, add_request(ticket)),
                  "MPI_Irecv");
      }
    }
    return ticket;
  }

  void wait(Ticket ticket) override {
    auto operation = under_way_.extract(ticket.id);
    if (operation.empty()) return;
    std::vector<MPI_Request>& requests = operation.mapped();
    check_mpi(MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE), "MPI_Waitall");
  }

  void progress() override {
    for (auto& [id, requests] : under_way_) {
      int done = 0;
      check_mpi(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE),
                "MPI_Testall");
    }
  }

  void synchronise() override {}

 private:
  static int count(const Buffer& buffer) {
    require(buffer.space == Space::kHost, "MPI gets only host memory");
    return mpi_count(buffer.size());
  }

  Ticket open_ticket() { return {++last_id_}; }
  MPI_Request* add_request(Ticket ticket) { return &under_way_[ticket.id].emplace_back(MPI_REQUEST_NULL); }

  Communicator ranks_;
  MPI_Comm handle_;
  int64_t last_id_ = 0;
  std::map<int64_t, std::vector<MPI_Request>> under_way_;
};

}  // namespace

std::unique_ptr<Collectives> make_mpi_collectives(const Communicator& ranks) {
  return std::make_unique<MpiCollectives>(ranks);
}

}  // namespace throng
