#include "kernels/contrastive/tiles.hpp"

#include "kernels/contrastive/pairs.hpp"
#include "kernels/exponential.hpp"
#include "kernels/launch.hpp"

namespace throng::kernels {
namespace {

/// The columns of a band that one team takes.
constexpr int64_t kStripColumns = 512;
/// The rows that a lane holds in registers, so that it reads and writes a column's peak and sum once for them all.
constexpr int kRowsAtOnce = 8;

/// Adds `kRows` rows, which start `stride` apart, to the peaks and sums of `width` columns.
template <int kRows>
KOKKOS_INLINE_FUNCTION void add_rows(const Lanes& lanes, const float* first, int64_t stride, int width, float scale,
                                     float* peaks, float* sums) {
  lanes.each(width, [&](int j) {
    float peak = peaks[j];
    for (int i = 0; i < kRows; ++i) peak = larger(first[i * stride + j], peak);
    float sum = sums[j] * exp_or_zero(scale * (peaks[j] - peak));
    for (int i = 0; i < kRows; ++i) sum += exp_or_zero(scale * (first[i * stride + j] - peak));
    peaks[j] = peak;
    sums[j] = sum;
  });
}

struct LossAndSlope {
  double loss;
  double slope;
};

/// Of a pair in one softmax. Where the pair is the peak, they are log1p(others) and about -others, however small.
KOKKOS_INLINE_FUNCTION LossAndSlope in_softmax(double scale, double pair, double peak, double others) {
  const double gap = scale * (peak - pair);
  return {gap + log1p(others + expm1(-gap)), -others / (others + exp(-gap))};
}

/// log(1 + x) for x in [0, 1], to fp32's precision, as the series of 2 artanh(x / (2 + x)). libm's does not vectorise.
KOKKOS_INLINE_FUNCTION float log1p_of_fraction(float x) {
  const float t = x / (2 + x);
  const float s = t * t;
  return t *
         (2 + s * (2.0F / 3 + s * (2.0F / 5 + s * (2.0F / 7 + s * (2.0F / 9 + s * (2.0F / 11 + s * (2.0F / 13)))))));
}

}  // namespace

void hide_pairs(int64_t row, int64_t column, int64_t count, Buffer tile) {
  const auto cosines = matrix<float>(tile);
  for_each("hide_pairs", count, KOKKOS_LAMBDA(int64_t i) { cosines(row + i, column + i) = -INFINITY; });
}

void hide_padding(Buffer is_padding, Buffer tile) {
  const uint8_t* hidden = is_padding.as<const uint8_t>();
  const auto cosines = matrix<float>(tile);
  const int width = static_cast<int>(tile.columns);
  for_each_row(
      "hide_padding", tile.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        float* values = &cosines(row, 0);
        lanes.each(width, [&](int j) {
          const float cosine = values[j];
          values[j] = hidden[j] != 0 ? -INFINITY : cosine;
        });
      });
}

void place_pair_cosines(Buffer cosines, OwnColumns own, Buffer all) {
  const float* in = cosines.as<const float>();
  float* out = all.as<float>();
  for_each("place_pair_cosines", cosines.rows, KOKKOS_LAMBDA(int64_t pair) { out[own[pair]] = in[pair]; });
}

void add_to_rows(Buffer tile, Buffer numbers, const Softmaxes& rows) {
  const auto cosines = matrix<const float>(tile);
  const double* scalars = numbers.as<const double>();
  float* peaks = rows.peaks.as<float>();
  float* others = rows.others.as<float>();
  const int width = static_cast<int>(tile.columns);
  for_each_row(
      "add_to_rows", tile.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const auto scale = static_cast<float>(scalars[kLogitScale]);
        const float* in = &cosines(row, 0);
        const float before = peaks[row];
        const float peak = larger(lanes.max(width, [&](int j) { return in[j]; }), before);
        const float sum = lanes.sum(width, [&](int j) { return exp_or_zero(scale * (in[j] - peak)); });
        lanes.once([&] {
          others[row] = others[row] * exp_or_zero(scale * (before - peak)) + sum;
          peaks[row] = peak;
        });
      });
}

void add_to_columns(Buffer tile, Buffer numbers, Buffer bands, const Softmaxes& columns) {
  const int64_t height = tile.rows;
  const int64_t width = tile.columns;
  const int64_t band_count = ceil_div(height, kBandRows);
  const int64_t strips = ceil_div(width, kStripColumns);
  const auto cosines = matrix<const float>(tile);
  const auto of_bands = matrix<float>(bands.reshaped(2 * band_count, width));  // each band's peaks, and then its sums
  const double* scalars = numbers.as<const double>();
  float* peaks = columns.peaks.as<float>();
  float* others = columns.others.as<float>();
  for_each_row(
      "sum_bands", band_count * strips, KOKKOS_LAMBDA(const Lanes& lanes, int64_t task) {
        const auto scale = static_cast<float>(scalars[kLogitScale]);
        const int64_t band = task / strips;
        const int64_t left = task % strips * kStripColumns;
        const int count = static_cast<int>(smaller(kStripColumns, width - left));
        const int64_t end = smaller((band + 1) * kBandRows, height);
        const float* peaks_before = peaks + left;
        float* band_peaks = &of_bands(2 * band, left);
        float* band_sums = &of_bands(2 * band + 1, left);
        lanes.each(count, [&](int j) {
          band_peaks[j] = peaks_before[j];
          band_sums[j] = 0;
        });
        int64_t row = band * kBandRows;
        for (; row + kRowsAtOnce <= end; row += kRowsAtOnce) {
          add_rows<kRowsAtOnce>(lanes, &cosines(row, left), width, count, scale, band_peaks, band_sums);
        }
        for (; row < end; ++row) add_rows<1>(lanes, &cosines(row, left), width, count, scale, band_peaks, band_sums);
      });
  for_each(
      "join_bands", width, KOKKOS_LAMBDA(int64_t column) {
        const auto scale = static_cast<float>(scalars[kLogitScale]);
        float peak = peaks[column];
        for (int64_t band = 0; band < band_count; ++band) peak = larger(of_bands(2 * band, column), peak);
        float sum = 0;
        for (int64_t band = 0; band < band_count; ++band) {
          sum += of_bands(2 * band + 1, column) * exp_or_zero(scale * (of_bands(2 * band, column) - peak));
        }
        others[column] = others[column] * exp_or_zero(scale * (peaks[column] - peak)) + sum;
        peaks[column] = peak;
      });
}

void follow_peaks(Buffer old_peaks, Buffer numbers, const Softmaxes& softmaxes) {
  const double* scalars = numbers.as<const double>();
  const float* before = old_peaks.as<const float>();
  const float* peaks = softmaxes.peaks.as<const float>();
  float* others = softmaxes.others.as<float>();
  for_each(
      "follow_peaks", old_peaks.rows, KOKKOS_LAMBDA(int64_t i) {
        others[i] *= exp_or_zero(static_cast<float>(scalars[kLogitScale]) * (before[i] - peaks[i]));
      });
}

void close_softmaxes(Buffer numbers, const Softmaxes& softmaxes) {
  const double* scalars = numbers.as<const double>();
  const float* pairs = softmaxes.pairs.as<const float>();
  const float* peaks = softmaxes.peaks.as<const float>();
  const float* others = softmaxes.others.as<const float>();
  float* weights = softmaxes.weights.as<float>();
  for_each(
      "close_softmaxes", softmaxes.pairs.rows, KOKKOS_LAMBDA(int64_t i) {
        const double gap = scalars[kLogitScale] * (static_cast<double>(peaks[i]) - pairs[i]);
        weights[i] = static_cast<float>(1 / (others[i] + exp(-gap)));
      });
}

void softmax_pair_terms(Buffer numbers, const Softmaxes& rows, const Softmaxes& columns, OwnColumns own, Buffer terms) {
  const double* scalars = numbers.as<const double>();
  const float* pairs = rows.pairs.as<const float>();
  const float* row_peaks = rows.peaks.as<const float>();
  const float* row_others = rows.others.as<const float>();
  const float* column_peaks = columns.peaks.as<const float>();
  const float* column_others = columns.others.as<const float>();
  const auto outs = matrix<double>(terms);
  for_each(
      "softmax_pair_terms", terms.rows, KOKKOS_LAMBDA(int64_t i) {
        const double scale = scalars[kLogitScale];
        const LossAndSlope in_row = in_softmax(scale, pairs[i], row_peaks[i], row_others[i]);
        const LossAndSlope in_column = in_softmax(scale, pairs[i], column_peaks[own[i]], column_others[own[i]]);
        outs(i, kLossTerm) = in_row.loss + in_column.loss;
        outs(i, kPairSlope) = in_row.slope + in_column.slope;
      });
}

void softmax_slopes(Buffer numbers, const Softmaxes& rows, const Softmaxes& columns, Buffer tile) {
  const double* scalars = numbers.as<const double>();
  const float* row_peaks = rows.peaks.as<const float>();
  const float* row_weights = rows.weights.as<const float>();
  const float* column_peaks = columns.peaks.as<const float>();
  const float* column_weights = columns.weights.as<const float>();
  const auto cosines = matrix<float>(tile);
  const int width = static_cast<int>(tile.columns);
  for_each_row(
      "softmax_slopes", tile.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const auto scale = static_cast<float>(scalars[kLogitScale]);
        const float peak = row_peaks[row];
        const float weight = row_weights[row];
        const float* peaks = column_peaks;
        const float* weights = column_weights;
        float* values = &cosines(row, 0);
        lanes.each(width, [&](int j) {
          values[j] = weight * exp_or_zero(scale * (values[j] - peak)) +
                      weights[j] * exp_or_zero(scale * (values[j] - peaks[j]));
        });
      });
}

void sigmoid_slopes(Buffer numbers, Buffer terms, Buffer tile) {
  const double* scalars = numbers.as<const double>();
  const auto sums = matrix<double>(terms);
  const auto cosines = matrix<float>(tile);
  const int width = static_cast<int>(tile.columns);
  for_each_row(
      "sigmoid_slopes", tile.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const auto scale = static_cast<float>(scalars[kLogitScale]);
        const auto bias = static_cast<float>(scalars[kLogitBias]);
        float* values = &cosines(row, 0);
        const float loss = lanes.sum(width, [&](int j) {
          const float logit = scale * values[j] + bias;
          const float exponential = exp_or_zero(-fabsf(logit));
          values[j] = (logit > 0 ? 1 : exponential) / (1 + exponential);
          return larger(logit, 0.0F) + log1p_of_fraction(exponential);
        });
        const float slope = lanes.sum(width, [&](int j) { return values[j]; });
        lanes.once([&] {
          sums(row, kLossTerm) += loss;
          sums(row, kBiasTerm) += slope;
        });
      });
}

void sigmoid_pair_terms(Buffer numbers, Buffer cosines, Buffer terms) {
  const double* scalars = numbers.as<const double>();
  const float* pairs = cosines.as<const float>();
  const auto sums = matrix<double>(terms);
  for_each(
      "sigmoid_pair_terms", terms.rows, KOKKOS_LAMBDA(int64_t i) {
        const double logit = scalars[kLogitScale] * pairs[i] + scalars[kLogitBias];
        const double slope = -1 / (1 + exp(logit));
        sums(i, kLossTerm) += larger(-logit, 0.0) + log1p(exp(-fabs(logit)));
        sums(i, kBiasTerm) += slope;
        sums(i, kPairSlope) = slope;
      });
}

}  // namespace throng::kernels
