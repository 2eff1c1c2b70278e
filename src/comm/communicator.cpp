#include "comm/communicator.hpp"

#include <exception>
#include <utility>

#include "comm/mpi.hpp"
#include "core/error.hpp"
#include "core/host.hpp"

namespace throng {
namespace {

/// The counts and displacements of MPI's "v" calls.
struct CountsAndOffsets {
  std::vector<int> counts;
  std::vector<int> starts;
  int64_t total = 0;

  CountsAndOffsets(std::span<const int64_t> rows, int64_t columns) {
    for (const int64_t count : rows) {
      counts.push_back(mpi_count(count * columns));
      starts.push_back(mpi_count(total));
      total += count * columns;
    }
  }
};

int duplicate_of(MPI_Comm original) {
  MPI_Comm copy = MPI_COMM_NULL;
  check_mpi(MPI_Comm_dup(original, &copy), "MPI_Comm_dup");
  return MPI_Comm_c2f(copy);
}

}  // namespace

Communicator::Communicator(int handle) : handle_(handle) {
  check_mpi(MPI_Comm_rank(mpi_handle(*this), &rank_), "MPI_Comm_rank");
  check_mpi(MPI_Comm_size(mpi_handle(*this), &size_), "MPI_Comm_size");
}

Communicator::Communicator(Communicator&& other) noexcept
    : handle_(other.handle_), owned_(std::exchange(other.owned_, false)), rank_(other.rank_), size_(other.size_) {}

Communicator& Communicator::operator=(Communicator&& other) noexcept {
  std::swap(handle_, other.handle_);
  std::swap(owned_, other.owned_);
  std::swap(rank_, other.rank_);
  std::swap(size_, other.size_);
  return *this;
}

Communicator::~Communicator() {
  // MPI_Comm_free is collective, so it would hang if this rank alone is unwinding from an exception.
  if (!owned_ || std::uncaught_exceptions() > 0) return;
  MPI_Comm communicator = mpi_handle(*this);
  MPI_Comm_free(&communicator);
}

Communicator Communicator::world() { return Communicator(duplicate_of(MPI_COMM_WORLD)); }

Communicator Communicator::self() { return Communicator(duplicate_of(MPI_COMM_SELF)); }

Communicator Communicator::duplicate() const { return Communicator(duplicate_of(mpi_handle(*this))); }

Communicator Communicator::split(int colour) const {
  MPI_Comm part = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split(mpi_handle(*this), colour, rank_, &part), "MPI_Comm_split");
  return Communicator(MPI_Comm_c2f(part));
}

Communicator Communicator::node() const {
  MPI_Comm part = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split_type(mpi_handle(*this), MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &part),
            "MPI_Comm_split_type");
  return Communicator(MPI_Comm_c2f(part));
}

void Communicator::barrier() const { check_mpi(MPI_Barrier(mpi_handle(*this)), "MPI_Barrier"); }

void Communicator::broadcast(Buffer values, int root) const {
  require(values.space == Space::kHost, "MPI's buffers must be in host memory");
  check_mpi(MPI_Bcast(values.data, mpi_count(values.size()), mpi_type(values.type), root, mpi_handle(*this)),
            "MPI_Bcast");
}

std::string Communicator::broadcast(std::string text, int root) const {
  auto length = static_cast<int64_t>(text.size());
  broadcast(host_buffer(std::span(&length, 1)), root);
  text.resize(length);
  broadcast(host_buffer(std::span(text)), root);
  return text;
}

void Communicator::all_reduce(Buffer values, Reduction reduction) const {
  require(values.space == Space::kHost, "MPI's buffers must be in host memory");
  check_mpi(MPI_Allreduce(MPI_IN_PLACE, values.data, mpi_count(values.size()), mpi_type(values.type),
                          mpi_operation(reduction, values.type), mpi_handle(*this)),
            "MPI_Allreduce");
}

void Communicator::all_gather(Buffer mine, Buffer all, std::span<const int64_t> rows) const {
  require(mine.space == Space::kHost && all.space == Space::kHost, "MPI's buffers must be in host memory");
  const CountsAndOffsets parts(rows, all.columns);
  require(std::ssize(rows) == size_ && parts.total <= all.size() && parts.counts[rank_] == mine.size(),
          "the ranks' parts of a gather must fit its buffers");
  check_mpi(MPI_Allgatherv(mine.data, parts.counts[rank_], mpi_type(all.type), all.data, parts.counts.data(),
                           parts.starts.data(), mpi_type(all.type), mpi_handle(*this)),
            "MPI_Allgatherv");
}

std::vector<std::string> Communicator::all_gather(const std::string& mine) const {
  const std::vector<int64_t> lengths = all_gather(static_cast<int64_t>(mine.size()));
  const CountsAndOffsets parts(lengths, 1);
  std::string joined(parts.total, '\0');
  all_gather(host_buffer(std::span(mine)), host_buffer(std::span(joined)), lengths);
  std::vector<std::string> texts(size_);
  for (int rank = 0; rank < size_; ++rank) texts[rank] = joined.substr(parts.starts[rank], parts.counts[rank]);
  return texts;
}

std::vector<int64_t> Communicator::all_to_all(std::span<const std::byte> send, std::span<const int64_t> send_bytes,
                                              std::vector<std::byte>& receive) const {
  return all_to_all(send, send_bytes, [&](size_t bytes) {
    receive.resize(bytes);
    return receive.data();
  });
}

std::vector<int64_t> Communicator::all_to_all(std::span<const std::byte> send, std::span<const int64_t> send_bytes,
                                              const std::function<std::byte*(size_t bytes)>& room_for) const {
  const CountsAndOffsets out(send_bytes, 1);
  require(std::ssize(send_bytes) == size_ && out.total <= std::ssize(send),
          "an all-to-all's parts must fit its buffer");
  std::vector<int64_t> receive_bytes(size_);
  // NOLINTNEXTLINE(mpi-type-mismatch): the check sees through int64_t to long
  check_mpi(MPI_Alltoall(send_bytes.data(), 1, MPI_INT64_T, receive_bytes.data(), 1, MPI_INT64_T, mpi_handle(*this)),
            "MPI_Alltoall");
  const CountsAndOffsets in(receive_bytes, 1);
  check_mpi(MPI_Alltoallv(send.data(), out.counts.data(), out.starts.data(), MPI_BYTE, room_for(in.total),
                          in.counts.data(), in.starts.data(), MPI_BYTE, mpi_handle(*this)),
            "MPI_Alltoallv");
  return receive_bytes;
}

void Communicator::agree(const std::function<void()>& work) const {
  std::string message;
  ExitStatus status = ExitStatus::kDone;
  try {
    work();
  } catch (const std::exception& error) {
    message = message_of(error);
    status = status_of(error);
  }
  const int first_failed = all_reduce(status == ExitStatus::kDone ? size_ : rank_, Reduction::kMin);
  if (first_failed == size_) return;
  // An error that rank 0 did not meet probably has to do with the failing rank's host, so name that.
  if (first_failed > 0) message = fmt::format("rank {} ({}): {}", rank_, host_name(), message);
  auto code = static_cast<int>(status);
  broadcast(host_buffer(std::span(&code, 1)), first_failed);
  throw AgreedError(broadcast(message, first_failed), static_cast<ExitStatus>(code));
}

void Communicator::agree_on_root(const std::function<void()>& work) const {
  agree([&] {
    if (is_root()) work();
  });
}

}  // namespace throng
