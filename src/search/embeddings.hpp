// The interface through which a search reads a matrix of embeddings, a few rows at a time.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "device/array.hpp"

namespace throng {

constexpr int64_t kNoCamera = -1;

/// One side of a search: the queries or the gallery. No call communicates.
class Embeddings {
 public:
  virtual ~Embeddings() = default;

  const std::string& name() const { return description_.name; }
  int64_t rows() const { return description_.rows; }
  int64_t dimensions() const { return description_.dimensions; }
  bool needs_fp64() const { return description_.needs_fp64; }
  bool is_labelled() const { return description_.is_labelled; }
  /// A search between sides with cameras leaves out junk (kernels::kJunkLabel), and pairs of one label and one camera.
  bool has_cameras() const { return description_.has_cameras; }

  /// `to` is [rows, dimensions] fp32 or fp64, on the host.
  virtual void read(Range rows, Buffer to) const = 0;
  /// `to` is [rows]. A row without a label gets a negative one.
  virtual void read_labels(Range rows, std::span<int64_t> to) const = 0;
  /// `to` is [rows]. A camera is a number from 0 up, or kNoCamera.
  virtual void read_cameras(Range /*rows*/, std::span<int64_t> to) const { std::ranges::fill(to, kNoCamera); }
  /// Names a row in an error message.
  virtual std::string locate(int64_t row) const { return name() + ", row " + std::to_string(row); }

 protected:
  struct Description {
    std::string name;  ///< for messages
    int64_t rows = 0;
    int64_t dimensions = 0;
    bool needs_fp64 = false;  ///< whether fp32 would lose some of the stored precision
    bool is_labelled = false;
    bool has_cameras = false;
  };
  void describe(Description description) { description_ = std::move(description); }

 private:
  Description description_;
};

/// Embeddings of which every rank holds a whole copy in host memory.
class HostEmbeddings final : public Embeddings {
 public:
  HostEmbeddings(std::string name, std::vector<float> values, int64_t dimensions, std::vector<int64_t> labels = {},
                 std::vector<int64_t> cameras = {})
      : values_(std::move(values)), labels_(std::move(labels)), cameras_(std::move(cameras)) {
    describe(
        {std::move(name), std::ssize(values_) / dimensions, dimensions, false, !labels_.empty(), !cameras_.empty()});
  }

  void read(Range rows, Buffer to) const override { copy(host_buffer(values_, dimensions()).slice(rows), to); }
  void read_labels(Range rows, std::span<int64_t> to) const override {
    for (int64_t i = 0; i < rows.size(); ++i) to[i] = is_labelled() ? labels_[rows.begin + i] : -1;
  }
  void read_cameras(Range rows, std::span<int64_t> to) const override {
    for (int64_t i = 0; i < rows.size(); ++i) to[i] = has_cameras() ? cameras_[rows.begin + i] : kNoCamera;
  }

 private:
  std::vector<float> values_;     ///< [rows, dimensions]
  std::vector<int64_t> labels_;   ///< [rows], or empty
  std::vector<int64_t> cameras_;  ///< likewise
};

}  // namespace throng
