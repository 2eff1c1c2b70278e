// Counts the memory of the host tensors that one thread makes.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace throng {

/// It counts while it exists. One allocation that would pass the host's memory is an InputError that blames `what`.
class AllocationMeter {
 public:
  explicit AllocationMeter(std::string what);
  AllocationMeter(const AllocationMeter&) = delete;
  AllocationMeter& operator=(const AllocationMeter&) = delete;
  ~AllocationMeter();

  int64_t bytes_in_use() const { return in_use_; }
  /// The most that was in use since the last call.
  int64_t take_peak();

  /// For the allocator: this thread's meter, or null.
  static AllocationMeter* current();
  void check_room(int64_t bytes) const;
  void add(const void* block, int64_t bytes);
  void remove(const void* block);

 private:
  std::string what_;
  int64_t limit_;
  std::map<const void*, int64_t> sizes_;
  int64_t in_use_ = 0;
  int64_t peak_ = 0;
};

}  // namespace throng
