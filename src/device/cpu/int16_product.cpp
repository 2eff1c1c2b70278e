#include "device/cpu/int16_product.hpp"

#include "core/error.hpp"
#include "device/cpu/int16_panels.hpp"

namespace throng {
namespace {

using int16::kRun;
using int16::kTileColumns;
using int16::kTileRows;
using LeftPanels = int16::Panels<kTileRows>;
using RightPanels = int16::Panels<kTileColumns>;

/// The results whose factors are packed together. With its sums a block takes 11 MiB.
constexpr int64_t kBlockRows = 1024;
constexpr int64_t kBlockColumns = 2048;
/// The side of one task's results, whose factors stay in the second cache.
constexpr int64_t kTaskSide = 256;
/// One factor's panel stays in the first cache while the other's pass by: the right one, unless it would fill it.
constexpr bool kKeepsRightPanel = kTileColumns * kRun * sizeof(int16_t) <= 16384;

/// Kept between calls.
struct Room {
  LeftPanels left{kBlockRows};
  RightPanels right{kBlockColumns};
  std::unique_ptr<float[]> sums = std::make_unique_for_overwrite<float[]>(kBlockRows * kBlockColumns);
};

Room& room() {
  thread_local Room kept;
  return kept;
}

/// Part of a row-major matrix.
template <class T>
struct Window {
  T* first;
  int64_t stride;

  T* at(int64_t row, int64_t column) const { return first + row * stride + column; }
};

/// One run of a block's product, added to `earlier` unless that is null.
template <class Out>
struct Run {
  const LeftPanels& rows;
  const RightPanels& columns;
  int64_t pairs;
  Window<float> earlier;
  Window<Out> out;

  [[gnu::always_inline]] void store(const int16::TileSums& sums, int64_t top, int64_t left, int64_t height,
                                    int64_t width) const {
    const float* row_steps = rows.steps(top);
    const float* column_steps = columns.steps(left);
    for (int64_t i = 0; i < height; ++i) {
      float values[kTileColumns];  // apart from the result, which the compiler would take to overlap the steps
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

/// `right_of(block, run)` gives the packed right factor.
template <class T, class RightOf>
void multiply_blocks(const Factor& a, const Buffer& out, const RightOf& right_of) {
  const Chunks down(out.rows, kBlockRows);
  const Chunks across(out.columns, kBlockColumns);
  const Chunks runs(a.columns(), kRun);
  LeftPanels& left = room().left;
  for (int64_t block = 0; block < down.count() * across.count(); ++block) {
    const Range rows = down[block / across.count()];
    const Range columns = across[block % across.count()];
    const Window<float> sums{room().sums.get(), columns.size()};
    const Window<T> results{out.as<T>() + rows.begin * out.columns + columns.begin, out.columns};
    for (int64_t run = 0; run < runs.count(); ++run) {
      left.pack(a.matrix, a.is_transposed, rows, runs[run]);
      const RightPanels& right = right_of(columns, runs[run]);
      const int64_t pairs = ceil_div(runs[run].size(), 2);
      const Window<float> earlier = run == 0 ? Window<float>{} : sums;
      if (run + 1 == runs.count()) {
        Run<T>{left, right, pairs, earlier, results}.multiply(rows.size(), columns.size());
      } else {
        Run<float>{left, right, pairs, earlier, sums}.multiply(rows.size(), columns.size());
      }
    }
  }
}

void require_shape(const Factor& a, int64_t inner, int64_t columns, const Buffer& out) {
  require(a.rows() == out.rows && a.columns() == inner && inner > 0 && columns == out.columns,
          "a product has the shape of its output");
  require(out.space == Space::kHost, "an int16 product is on the host");
}

}  // namespace

bool has_fast_int16() {
#ifdef _OPENMP
  return int16::kIsFast;
#else
  return false;  // it would use only one of the rank's threads
#endif
}

double int16_rounding(int64_t length) {
  // Half a step for each value. The last factor covers the rounding of the norm.
  return 0.5 * std::sqrt(static_cast<double>(std::min(length, kRun))) / (int16::kLongestRun / 2) * 1.001;
}

void multiply_in_int16(const Factor& a, const Factor& b, const Buffer& out) {
  require_shape(a, b.rows(), b.columns(), out);
  const auto pack_right = [&](Range columns, Range run) -> const RightPanels& {
    room().right.pack(b.matrix, !b.is_transposed, columns, run);
    return room().right;
  };
  out.type == DType::kBFloat16 ? multiply_blocks<BFloat16>(a, out, pack_right)
                               : multiply_blocks<float>(a, out, pack_right);
}

void multiply_for_training(const Factor& a, const Factor& b, const Buffer& out) {
  const bool widens = out.type == DType::kBFloat16 && !has_fast_bf16(out.space) && b.rows() > 0;
  if (widens && has_fast_int16()) {
    multiply_in_int16(a, b, out);
  } else {
    multiply(a, b, out);
  }
}

struct Int16Factor::Parts {
  std::vector<RightPanels> panels;  ///< for each block of columns, its runs
  int64_t rows = 0;
  int64_t columns = 0;

  size_t index(Range block, Range run) const {
    return block.begin / kBlockColumns * ceil_div(rows, kRun) + run.begin / kRun;
  }
};

Int16Factor::Int16Factor() : parts_(std::make_unique<Parts>()) {}

Int16Factor::~Int16Factor() = default;

void Int16Factor::set(const Factor& b) {
  parts_->rows = b.rows();
  parts_->columns = b.columns();
  for (const Range block : chunks({0, b.columns()}, kBlockColumns)) {
    for (const Range run : chunks({0, b.rows()}, kRun)) {
      const size_t index = parts_->index(block, run);
      if (index == parts_->panels.size()) parts_->panels.emplace_back(kBlockColumns);
      parts_->panels[index].pack(b.matrix, !b.is_transposed, block, run);
    }
  }
}

void Int16Factor::multiply(const Factor& a, const Buffer& out) const {
  require_shape(a, parts_->rows, parts_->columns, out);
  multiply_blocks<float>(
      a, out, [&](Range block, Range run) -> const RightPanels& { return parts_->panels[parts_->index(block, run)]; });
}

}  // namespace throng
