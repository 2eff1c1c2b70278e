// A group of ranks, and the blocking exchanges of host memory that carry control and I/O. Device memory goes through
// Collectives.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "core/buffer.hpp"

namespace throng {

enum class Reduction { kSum, kMax, kMin };

/// Every call but rank() and size() is collective. Only one thread may use a Communicator: duplicate it for another.
class Communicator {
 public:
  static Communicator world();
  /// This rank alone.
  static Communicator self();

  Communicator(Communicator&& other) noexcept;
  Communicator& operator=(Communicator&& other) noexcept;
  ~Communicator();

  Communicator duplicate() const;
  /// The ranks that pass the same colour, in their present order.
  Communicator split(int colour) const;
  /// The ranks that share this rank's host.
  Communicator node() const;

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool is_root() const { return rank_ == 0; }
  int handle() const { return handle_; }

  void barrier() const;
  void broadcast(Buffer values, int root = 0) const;
  std::string broadcast(std::string text, int root = 0) const;
  void all_reduce(Buffer values, Reduction reduction) const;
  /// `all` receives each rank's `mine` in rank order. Rank r gives rows[r] rows.
  void all_gather(Buffer mine, Buffer all, std::span<const int64_t> rows) const;
  std::vector<std::string> all_gather(const std::string& mine) const;

  /// Rank r gets the next send_bytes[r] of `send`; `receive` is resized to what arrives, in rank order.
  /// Returns how many bytes came from each rank. Either side holds under 2 GiB.
  std::vector<int64_t> all_to_all(std::span<const std::byte> send, std::span<const int64_t> send_bytes,
                                  std::vector<std::byte>& receive) const;
  /// The same into other memory: `room_for` is told how many bytes arrive, and returns where they go.
  std::vector<int64_t> all_to_all(std::span<const std::byte> send, std::span<const int64_t> send_bytes,
                                  const std::function<std::byte*(size_t bytes)>& room_for) const;

  template <class T>
    requires std::is_arithmetic_v<T>
  T all_reduce(T value, Reduction reduction) const {
    all_reduce(host_buffer(std::span(&value, 1)), reduction);
    return value;
  }

  template <class T>
    requires std::is_trivially_copyable_v<T>
  std::vector<T> all_gather(const T& mine) const {
    std::vector<T> all(size_);
    all_gather(host_buffer(std::as_bytes(std::span(&mine, 1)), sizeof(T)),
               host_buffer(std::as_writable_bytes(std::span(all)), sizeof(T)), std::vector<int64_t>(size_, 1));
    return all;
  }

  /// Runs `work`, which must not communicate. If it throws on any rank, all throw the first such error as an
  /// AgreedError.
  void agree(const std::function<void()>& work) const;
  /// The same, with `work` run on rank 0 alone.
  void agree_on_root(const std::function<void()>& work) const;

 private:
  explicit Communicator(int handle);

  int handle_;  ///< MPI's Fortran handle, which keeps mpi.h out of this header
  bool owned_ = true;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace throng
