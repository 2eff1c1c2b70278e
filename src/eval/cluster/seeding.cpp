#include "eval/cluster/seeding.hpp"

#include <algorithm>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/random.hpp"
#include "eval/cluster/fixed_point.hpp"
#include "search/usable_rows.hpp"

namespace throng {
namespace {

struct HashedRow {
  uint64_t hash;
  int64_t row;

  auto operator<=>(const HashedRow&) const = default;
};

/// Of the rows that it is offered, keeps one for each of the lowest hashes.
class LowestHashes {
 public:
  explicit LowestHashes(size_t count) : count_(count) { kept_.reserve(2 * count); }

  bool may_keep(const HashedRow& row) const { return row.hash <= limit_; }
  void offer(const HashedRow& row) {
    if (may_keep(row)) kept_.push_back(row);
    if (kept_.size() == 2 * count_) prune();
  }
  /// By ascending hash. Leaves this empty.
  std::vector<HashedRow> take() {
    prune();
    return std::move(kept_);
  }

 private:
  void prune() {
    std::ranges::sort(kept_);
    const size_t repeats = std::ranges::unique(kept_, {}, &HashedRow::hash).size();
    kept_.resize(std::min(kept_.size() - repeats, count_));
    if (kept_.size() == count_) limit_ = kept_.back().hash;
  }

  size_t count_;
  uint64_t limit_ = UINT64_MAX;
  std::vector<HashedRow> kept_;
};

uint64_t hash_of(std::span<const int32_t> direction, const Random& random) {
  uint64_t hash = 0;
  for (int64_t i = 0; i < std::ssize(direction); ++i)
    hash += random.bits(i << 32 | static_cast<uint32_t>(direction[i]));
  return hash;
}

void require_cosine(const Embeddings& source, int64_t row, const Buffer& values) {
  const double norm = norm_of(values);
  if (!(kSmallestNorm <= norm && norm <= kLargestNorm)) refuse_row(source, row, "Remove the row.");
}

/// Gives `visit` each row of this rank's. All ranks name the first bad row of the file.
void check_rows(const RowStream& rows, const Communicator& ranks,
                const std::function<void(int64_t row, const Buffer& values)>& visit) {
  ranks.agree([&] {
    rows.for_each_round("Checking the rows", [&](Range round) {
      const Buffer all = rows.read(round);
      for (int64_t i = 0; i < round.size(); ++i) {
        require_cosine(rows.source(), round.begin + i, all.slice({i, i + 1}));
        visit(round.begin + i, all.slice({i, i + 1}));
      }
    });
  });
}

/// Each rank in turn tells the others those of `mine` that may still be among the `count` lowest.
std::vector<HashedRow> lowest_of_all(std::vector<HashedRow> mine, int64_t count, const Communicator& ranks) {
  LowestHashes lowest(count);
  for (int teller = 0; teller < ranks.size(); ++teller) {
    std::erase_if(mine, [&](const HashedRow& row) { return !lowest.may_keep(row); });
    int64_t size = std::ssize(mine);
    ranks.broadcast(host_buffer(std::span(&size, 1)), teller);
    std::vector<HashedRow> theirs(teller == ranks.rank() ? 0 : size);
    std::vector<HashedRow>& told = teller == ranks.rank() ? mine : theirs;
    ranks.broadcast(Buffer{told.data(), DType::kInt64, size, 2}, teller);
    for (const HashedRow& row : told) lowest.offer(row);
    beat();
  }
  return lowest.take();
}

}  // namespace

void seed_from_rows(const RowStream& rows, uint64_t seed, const Communicator& ranks, CentroidShard& centroids) {
  const Random random(seed, "centroids");
  LowestHashes mine(centroids.total());
  std::vector<int32_t> scaled(rows.source().dimensions());
  check_rows(rows, ranks, [&](int64_t row, const Buffer& values) {
    fix_direction(values, scaled);
    mine.offer({hash_of(scaled, random), row});
  });
  const std::vector<HashedRow> lowest = lowest_of_all(mine.take(), centroids.total(), ranks);
  ranks.agree([&] {
    if (std::ssize(lowest) < centroids.total()) {
      throw InputError(
          "-k {0} asks for more clusters than {1} has distinct rows: {2} of its {3} repeat another's direction. Give "
          "-k {4} or less.",
          centroids.total(), rows.source().name(), rows.source().rows() - std::ssize(lowest), rows.source().rows(),
          lowest.size());
    }
    std::vector<int64_t> wanted;
    for (int64_t i = centroids.mine().begin; i < centroids.mine().end; ++i) wanted.push_back(lowest[i].row);
    rows.read_directions(wanted, [&](size_t index, std::span<const int32_t> direction) {
      centroids.place(centroids.mine().begin + index, host_buffer(direction));
    });
  });
}

void seed_from(const Embeddings& start, const RowStream& rows, const Communicator& ranks, CentroidShard& centroids) {
  ranks.agree([&] {
    for (const Range slab : chunks(centroids.mine(), rows.round_rows())) {
      std::vector<double> storage(slab.size() * start.dimensions());
      const Buffer values = host_buffer(storage, start.dimensions());
      start.read(slab, values);
      for (int64_t i = 0; i < slab.size(); ++i) {
        require_cosine(start, slab.begin + i, values.slice({i, i + 1}));
        centroids.place(slab.begin + i, values.slice({i, i + 1}));
      }
      beat();
    }
  });
  check_rows(rows, ranks, [](int64_t, const Buffer&) {});
}

}  // namespace throng
