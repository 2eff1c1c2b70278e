// What SGD has done to a class that no step sampled. Weight decay and momentum act on its (weight, momentum) as a 2 x 2
// matrix that is the same for all classes, so the product of those matrices brings any row up to date at once.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace throng {

class IdleTable {
 public:
  static constexpr int64_t kColumns = 4;
  /// When the table has so many entries, every row is brought up to date and the table starts again.
  static constexpr int64_t kMostEntries = 1024;

  IdleTable() = default;
  explicit IdleTable(std::vector<double> values) : values_(std::move(values)) {}

  /// The entry of a row that is up to date: the identity.
  int64_t newest() const { return std::ssize(values_) / kColumns - 1; }
  bool is_full() const { return newest() + 1 >= kMostEntries; }
  const std::vector<double>& values() const { return values_; }

  /// Takes every entry through one step without a gradient, and adds a newest one.
  void advance(double lr, double momentum, double weight_decay) {
    for (size_t entry = 0; entry < values_.size(); entry += kColumns) {
      for (size_t weight = entry; weight < entry + 2; ++weight) {
        double& moment = values_[weight + 2];
        moment = momentum * moment + weight_decay * values_[weight];
        values_[weight] -= lr * moment;
      }
    }
    values_.insert(values_.end(), kIdentity.begin(), kIdentity.end());
  }

 private:
  static constexpr std::array<double, kColumns> kIdentity{1, 0, 0, 1};
  std::vector<double> values_{kIdentity.begin(), kIdentity.end()};
};

}  // namespace throng
