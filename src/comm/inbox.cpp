#include "comm/inbox.hpp"

#include <algorithm>
#include <new>
#include <vector>

#include "comm/mpi.hpp"
#include "core/error.hpp"

namespace throng {
namespace {

/// [counts + 1] where each part starts, and then their total.
std::vector<int> starts_of(const std::vector<int>& counts) {
  std::vector<int> starts{0};
  for (const int count : counts) starts.push_back(mpi_count(int64_t{starts.back()} + count));
  return starts;
}

}  // namespace

void Inbox::all_to_all(const Communicator& ranks, std::span<const std::byte> send,
                       std::span<const int64_t> send_bytes) {
  std::vector<int> out(send_bytes.size());
  std::ranges::transform(send_bytes, out.begin(), mpi_count);
  const std::vector<int> out_starts = starts_of(out);
  require(std::ssize(out) == ranks.size() && out_starts.back() <= std::ssize(send),
          "an all-to-all's parts must fit its buffer");
  std::vector<int> in(out.size());
  check_mpi(MPI_Alltoall(out.data(), 1, MPI_INT, in.data(), 1, MPI_INT, mpi_handle(ranks)), "MPI_Alltoall");
  const std::vector<int> in_starts = starts_of(in);
  check_mpi(MPI_Alltoallv(send.data(), out.data(), out_starts.data(), MPI_BYTE, grow(in_starts.back()), in.data(),
                          in_starts.data(), MPI_BYTE, mpi_handle(ranks)),
            "MPI_Alltoallv");
}

void Inbox::prepare_for(size_t count) {
  std::fill_n(grow(count), count, std::byte{0});
  size_ -= count;
}

// realloc() moves a large block by remapping its pages. A vector would copy them, and hold both blocks meanwhile.
std::byte* Inbox::grow(size_t count) {
  if (size_ + count > capacity_) {
    std::byte* old = memory_.release();
    memory_.reset(static_cast<std::byte*>(std::realloc(old, size_ + count)));
    if (memory_ == nullptr) {
      memory_.reset(old);
      throw std::bad_alloc();
    }
    capacity_ = size_ + count;
  }
  size_ += count;
  return memory_.get() + (size_ - count);
}

}  // namespace throng
