// The walk over all pairs of a search. Each rank has a shard of the gallery, and the queries pass in blocks.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "comm/collectives.hpp"
#include "search/embeddings.hpp"
#include "search/screen.hpp"

namespace throng {

struct SweepOptions {
  bool cosine = true;
  int64_t memory_bytes = 0;          ///< the most that a rank may hold in all; 0 takes what the device has to spare
  std::optional<ScreenKind> screen;  ///< the cheapest to use; by default the device's fastest
  std::optional<SweepPlan> plan;     ///< instead of the one that suits the memory
};

/// What is searched for, in what, by whom. Passing one object as both sides leaves each query's own row out.
struct Search {
  const Embeddings& queries;
  const Embeddings& gallery;
  const Communicator& ranks;
  Device device;

  bool same_set() const { return &queries == &gallery; }
  Range shard() const { return Partition(gallery.rows(), ranks.size())[ranks.rank()]; }
};

class Sweep {
 public:
  /// Reads this rank's part of both sides once, and refuses rows that have no score. The caller will allocate
  /// `bytes_per_query` for each row of a block, and `other_bytes`. Collective.
  Sweep(const Search& search, const SweepOptions& options, int64_t bytes_per_query, int64_t other_bytes);

  const SweepPlan& plan() const { return plan_; }
  bool streams() const {
    return plan_.segment_rows < Partition(search_.gallery.rows(), search_.ranks.size()).largest();
  }
  const Screen& screen() const { return screen_; }
  Collectives& collectives() { return *collectives_; }
  /// Blocks the host until an operation that was started on collectives() is done.
  void complete(Ticket ticket) {
    collectives_->wait(ticket);
    collectives_->synchronise();
  }
  /// What a score is multiplied by to compare it with a screened one.
  double unit() const { return kernels::screen_unit(block_.rows, segment_.rows); }

  std::vector<Range> blocks() const { return chunks({0, search_.queries.rows()}, plan_.block_rows); }
  /// The rows of a block that rank `rank` reads and answers for, counted from the block's start.
  Range share_of(Range block, int rank) const;
  /// Collective.
  const kernels::Rows& load_block(Range block);
  /// The same without communication, for at most a block's rows.
  const kernels::Rows& load_block_alone(Range rows);

  /// This rank's shard, in as few pieces as memory allows.
  void for_each_segment(const std::function<void(const kernels::Rows& segment)>& visit);
  /// The loaded block against this rank's gallery rows from `first_row` on.
  void for_each_tile(const Screen::Collect& collect, int64_t first_row = 0);

 private:
  /// Room for some rows of one side on the device.
  struct Held {
    Array values;
    Array norms;
    Array labels;
    kernels::Rows rows;  ///< those that are there now

    Held(int64_t capacity, int64_t dimensions, DType type, const Device& device);
    void hold(Range range);
  };

  void upload(const Embeddings& side, Range rows, Buffer values, Buffer labels);
  void load(const Embeddings& side, Range rows, Held& to);
  double check_rows(const Embeddings& side, Held& room);

  Search search_;
  DType type_;
  SweepPlan plan_;
  std::unique_ptr<Collectives> collectives_;
  Array staged_values_;
  Array staged_labels_;
  Held share_;
  Held block_;
  Held segment_;
  Screen screen_;
};

}  // namespace throng
