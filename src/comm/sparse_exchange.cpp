#include "comm/sparse_exchange.hpp"

#include <chrono>
#include <thread>

#include "comm/mpi.hpp"

namespace throng {
namespace {

/// A rank that only waits for others sleeps this long between polls, so that its core can decode images.
constexpr auto kPollInterval = std::chrono::microseconds(50);

bool are_complete(std::span<MPI_Request> requests) {
  int complete = 0;
  check_mpi(MPI_Testall(mpi_count(std::ssize(requests)), requests.data(), &complete, MPI_STATUSES_IGNORE),
            "MPI_Testall");
  return complete != 0;
}

}  // namespace

bool SparseExchange::receive_one(const Receive& receive) {
  int arrived = 0;
  MPI_Status status;
  check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, tag_, mpi_handle(ranks_), &arrived, &status), "MPI_Iprobe");
  if (arrived == 0) return false;
  int size = 0;
  check_mpi(MPI_Get_count(&status, MPI_BYTE, &size), "MPI_Get_count");
  if (std::ssize(incoming_) < size) incoming_.resize(size);
  check_mpi(MPI_Recv(incoming_.data(), size, MPI_BYTE, status.MPI_SOURCE, tag_, mpi_handle(ranks_), MPI_STATUS_IGNORE),
            "MPI_Recv");
  receive(std::span(incoming_).first(size));
  return true;
}

// A synchronous send completes only once it is being received. A rank enters the barrier when all its sends have
// completed, so when the barrier completes no message is left anywhere.
void SparseExchange::exchange(std::span<const Message> messages, const Receive& receive) {
  // Tags alternate, since a rank that has left the barrier may start the next exchange while another is in this one.
  tag_ = 1 - tag_;
  std::vector<MPI_Request> sends;
  for (const auto& [rank, bytes] : messages) {
    if (rank == ranks_.rank()) continue;
    check_mpi(MPI_Issend(bytes.data(), mpi_count(std::ssize(bytes)), MPI_BYTE, rank, tag_, mpi_handle(ranks_),
                         &sends.emplace_back()),
              "MPI_Issend");
  }
  for (const auto& [rank, bytes] : messages) {
    if (rank == ranks_.rank()) receive(bytes);
  }
  while (!are_complete(sends)) receive_one(receive);

  MPI_Request barrier = MPI_REQUEST_NULL;
  check_mpi(MPI_Ibarrier(mpi_handle(ranks_), &barrier), "MPI_Ibarrier");
  while (!are_complete({&barrier, 1})) {
    if (!receive_one(receive)) std::this_thread::sleep_for(kPollInterval);
  }
}

}  // namespace throng
