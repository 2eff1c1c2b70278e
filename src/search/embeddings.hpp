// A matrix of embeddings that is read a few rows at a time.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "core/buffer.hpp"

namespace throng {

/// No call communicates.
class Embeddings {
 public:
  virtual ~Embeddings() = default;

  virtual std::string name() const = 0;
  virtual int64_t rows() const = 0;
  virtual int64_t dimensions() const = 0;
  /// Whether fp32 would lose some of its precision.
  virtual bool is_wide() const = 0;
  virtual bool is_labelled() const = 0;

  /// Into fp32 or fp64 on the host.
  virtual void read(Range rows, Buffer to) const = 0;
  /// A row without a label gets a negative one.
  virtual void read_labels(Range rows, std::span<int64_t> to) const = 0;
  /// A row as an error names it.
  virtual std::string locate(int64_t row) const { return name() + ", row " + std::to_string(row); }
};

/// Embeddings that every rank holds whole.
class HostEmbeddings final : public Embeddings {
 public:
  HostEmbeddings(std::string name, std::vector<float> values, int64_t dimensions, std::vector<int64_t> labels = {})
      : name_(std::move(name)), values_(std::move(values)), dimensions_(dimensions), labels_(std::move(labels)) {}

  std::string name() const override { return name_; }
  int64_t rows() const override { return std::ssize(values_) / dimensions_; }
  int64_t dimensions() const override { return dimensions_; }
  bool is_wide() const override { return false; }
  bool is_labelled() const override { return !labels_.empty(); }

  void read(Range rows, Buffer to) const override {
    const auto part = std::span(values_).subspan(rows.begin * dimensions_, rows.size() * dimensions_);
    if (to.type == DType::kFloat64) {
      std::ranges::copy(part, to.as<double>());
    } else {
      std::ranges::copy(part, to.as<float>());
    }
  }
  void read_labels(Range rows, std::span<int64_t> to) const override {
    for (int64_t i = 0; i < rows.size(); ++i) to[i] = is_labelled() ? labels_[rows.begin + i] : -1;
  }

 private:
  std::string name_;
  std::vector<float> values_;
  int64_t dimensions_;
  std::vector<int64_t> labels_;
};

}  // namespace throng
