#include "device/cpu/int16_product.hpp"

#include "core/error.hpp"
#include "device/cpu/int16_panels.hpp"

namespace throng {
namespace {

using int16::kSegment;
using int16::kTileColumns;
using int16::kTileRows;
using LeftPanels = int16::Panels<kTileRows>;
using RightPanels = int16::Panels<kTileColumns>;

/// The factors are packed for one block of the result at a time. With its sums, that takes 11 MiB.
constexpr int64_t kBlockRows = 1024;
constexpr int64_t kBlockColumns = 2048;
/// A thread's task is a square of results with this side, whose factors stay in the L2 cache.
constexpr int64_t kTaskSide = 256;
/// One factor's panel stays in the L1 cache while the other's stream past. It is the right one's, if that is small.
constexpr bool kKeepsRightPanel = kTileColumns * kSegment * sizeof(int16_t) <= 16384;

/// One block's packed factors and partial sums. Each thread that calls keeps its own.
struct Workspace {
  LeftPanels left{kBlockRows};
  RightPanels right{kBlockColumns};
  std::unique_ptr<float[]> sums = std::make_unique_for_overwrite<float[]>(kBlockRows * kBlockColumns);
};

Workspace& workspace() {
  thread_local Workspace kept;
  return kept;
}

template <class T>
struct Submatrix {
  T* first;
  int64_t stride;

  T* at(int64_t row, int64_t column) const { return first + row * stride + column; }
};

/// One segment's part of a block's product: out = rows x columns, plus `earlier` unless that is null.
template <class Out>
struct SegmentProduct {
  const LeftPanels& rows;
  const RightPanels& columns;
  int64_t pairs;
  Submatrix<float> earlier;
  Submatrix<Out> out;

  [[gnu::always_inline]] void store(const int16::TileSums& sums, int64_t top, int64_t left, int64_t height,
                                    int64_t width) const {
    const float* row_steps = rows.steps(top);
    const float* column_steps = columns.steps(left);
    for (int64_t i = 0; i < height; ++i) {
      float values[kTileColumns];  // a local array, since the compiler must assume that `out` aliases the steps
      for (int j = 0; j < width; ++j) values[j] = static_cast<float>(sums[i][j]) * row_steps[i] * column_steps[j];
      if (earlier.first != nullptr) {
        for (int j = 0; j < width; ++j) values[j] += earlier.at(top + i, left)[j];
      }
      Out* to = out.at(top + i, left);
      for (int j = 0; j < width; ++j) to[j] = narrow<Out>(values[j]);
    }
  }

  [[gnu::always_inline]] void do_tile(Range down, Range across) const {
    for (int64_t row = down.begin; row < down.end; ++row) {
      prefetch(out.at(row, across.begin), kTileColumns);
      if (earlier.first != nullptr) prefetch(earlier.at(row, across.begin), kTileColumns);
    }
    int16::TileSums sums;
    int16::multiply_tile(rows.panel(down.begin), columns.panel(across.begin), pairs, sums);
    if (across.size() == kTileColumns) {
      store(sums, down.begin, across.begin, down.size(), kTileColumns);  // a width that the compiler knows
    } else {
      store(sums, down.begin, across.begin, down.size(), across.size());
    }
  }

  void do_task(Range down, Range across) const {
    const Chunks high(down.size(), kTileRows);
    const Chunks wide(across.size(), kTileColumns);
    const int64_t kept_panels = kKeepsRightPanel ? wide.count() : high.count();
    const int64_t passing_panels = kKeepsRightPanel ? high.count() : wide.count();
    for (int64_t kept = 0; kept < kept_panels; ++kept) {
      for (int64_t passing = 0; passing < passing_panels; ++passing) {
        do_tile(high[kKeepsRightPanel ? passing : kept].shifted(down.begin),
                wide[kKeepsRightPanel ? kept : passing].shifted(across.begin));
      }
    }
  }

  void multiply(int64_t height, int64_t width) const {
    const Chunks down(height, kTaskSide);
    const Chunks across(width, kTaskSide);
    at::parallel_for(0, down.count() * across.count(), 1, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task)
        do_task(down[task / across.count()], across[task % across.count()]);
    });
  }
};

/// `right_of(columns, segment)` returns the packed right factor.
template <class T, class RightOf>
void multiply_blocks(const Factor& a, const Buffer& out, const RightOf& right_of) {
  const Chunks down(out.rows, kBlockRows);
  const Chunks across(out.columns, kBlockColumns);
  const Chunks segments(a.columns(), kSegment);
  LeftPanels& left = workspace().left;
  for (int64_t block = 0; block < down.count() * across.count(); ++block) {
    const Range rows = down[block / across.count()];
    const Range columns = across[block % across.count()];
    const Submatrix<float> sums{workspace().sums.get(), columns.size()};
    const Submatrix<T> results{out.as<T>() + rows.begin * out.columns + columns.begin, out.columns};
    for (int64_t segment = 0; segment < segments.count(); ++segment) {
      left.pack(a.matrix, a.is_transposed, rows, segments[segment]);
      const RightPanels& right = right_of(columns, segments[segment]);
      const int64_t pairs = ceil_div(segments[segment].size(), 2);
      const Submatrix<float> earlier = segment == 0 ? Submatrix<float>{} : sums;
      if (segment + 1 == segments.count()) {
        SegmentProduct<T>{left, right, pairs, earlier, results}.multiply(rows.size(), columns.size());
      } else {
        SegmentProduct<float>{left, right, pairs, earlier, sums}.multiply(rows.size(), columns.size());
      }
    }
  }
}

void require_shape(const Factor& a, int64_t inner, int64_t columns, const Buffer& out) {
  require(a.rows() == out.rows && a.columns() == inner && inner > 0 && columns == out.columns,
          "a product's factors must fit each other and its output");
  require(out.space == Space::kHost, "an int16 product must be on the host");
}

}  // namespace

bool PreparedFactor::is_fast([[maybe_unused]] Space space) {
#ifdef _OPENMP
  return space == Space::kHost && int16::kIsFast;
#else
  return false;  // it would use only one of the rank's threads
#endif
}

double PreparedFactor::rounding(int64_t length) {
  // Half a step for each value. The last factor covers the rounding of the norm.
  return 0.5 * std::sqrt(static_cast<double>(std::min(length, kSegment))) / (int16::kLargestNorm / 2) * 1.001;
}

void multiply_in_int16(const Factor& a, const Factor& b, const Buffer& out) {
  require_shape(a, b.rows(), b.columns(), out);
  const auto pack_right = [&](Range columns, Range segment) -> const RightPanels& {
    workspace().right.pack(b.matrix, !b.is_transposed, columns, segment);
    return workspace().right;
  };
  out.type == DType::kBFloat16 ? multiply_blocks<BFloat16>(a, out, pack_right)
                               : multiply_blocks<float>(a, out, pack_right);
}

struct PreparedFactor::Parts {
  std::vector<RightPanels> panels;  ///< for each block of columns, its segments
  int64_t rows = 0;
  int64_t columns = 0;

  size_t index(Range block, Range segment) const {
    return block.begin / kBlockColumns * ceil_div(rows, kSegment) + segment.begin / kSegment;
  }
};

PreparedFactor::PreparedFactor() : parts_(std::make_unique<Parts>()) {}

PreparedFactor::~PreparedFactor() = default;

void PreparedFactor::set(const Factor& b) {
  parts_->rows = b.rows();
  parts_->columns = b.columns();
  for (const Range block : chunks({0, b.columns()}, kBlockColumns)) {
    for (const Range segment : chunks({0, b.rows()}, kSegment)) {
      const size_t index = parts_->index(block, segment);
      if (index == parts_->panels.size()) parts_->panels.emplace_back(kBlockColumns);
      parts_->panels[index].pack(b.matrix, !b.is_transposed, block, segment);
    }
  }
}

void PreparedFactor::multiply(const Factor& a, const Buffer& out) const {
  require_shape(a, parts_->rows, parts_->columns, out);
  multiply_blocks<float>(a, out, [&](Range block, Range segment) -> const RightPanels& {
    return parts_->panels[parts_->index(block, segment)];
  });
}

}  // namespace throng
