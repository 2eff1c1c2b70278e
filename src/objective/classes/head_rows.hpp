// Sets the head's rows before the first step: from a checkpoint of other classes, or at their images' mean embedding.
#pragma once

#include <vector>

#include "objective/class_rows.hpp"
#include "objective/classes/sharded_head.hpp"

namespace throng {

/// It needs no memory that grows with the classes. While a new class's embeddings are summed, its first centre's
/// weights hold the sum and its momentum what rounding took from that, so that bf16 rows too add up thousands of
/// images.
class HeadRows final : public ClassRows {
 public:
  /// `head` is null on a rank without a part of it. All arguments must outlive this.
  HeadRows(const Deck& deck, const HeadShape& shape, ShardedHead* head, const Communicator& world)
      : deck_(deck), shape_(shape), head_(head), world_(world) {}

  Range mine() const override { return head_ != nullptr ? shape_.mine : Range{}; }
  void restore(const CheckpointReader& checkpoint) override;
  std::string obstacle(const CheckpointReader& checkpoint) const override;
  void keep(const CheckpointReader* checkpoint, std::span<const int32_t> stored_rows) override;
  bool starts_at_means() const override { return !shape_.is_taught; }
  void add_to_mean(int64_t label, std::span<const float> embedding) override;
  void finish_means(std::span<const int32_t> stored_rows, const KeptImages& kept) override;

 private:
  const kernels::Centres& centres() const { return head_->store().centres(); }
  /// The rows of centres() that belong to some of this rank's classes, and the first of one class's.
  Range centres_of(Range rows) const { return {rows.begin * shape_.sub_centres, rows.end * shape_.sub_centres}; }
  Range first_centre(int64_t row) const { return Range{0, 1}.shifted(row * shape_.sub_centres); }
  void copy_kept_rows(const CheckpointReader& checkpoint, std::span<const int32_t> stored_rows, bool with_moments);
  void fill_empty_sums(std::span<const int32_t> stored_rows);
  double mean_kept_variance(std::span<const int32_t> stored_rows) const;
  std::vector<float> weights_at(int64_t row) const;
  std::vector<float> sum_at(int64_t row) const;

  const Deck& deck_;
  const HeadShape& shape_;
  ShardedHead* head_;
  const Communicator& world_;
};

}  // namespace throng
