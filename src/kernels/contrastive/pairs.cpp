#include "kernels/contrastive/pairs.hpp"

#include "kernels/launch.hpp"

namespace throng::kernels {
namespace {

constexpr float kShortest = 1e-12F;

/// Returns the norm.
KOKKOS_INLINE_FUNCTION float normalise(const Lanes& lanes, int dimensions, const float* raw, float* unit) {
  const float norm = sqrtf(lanes.sum(dimensions, [&](int j) { return raw[j] * raw[j]; }));
  const float length = larger(norm, kShortest);
  lanes.each(dimensions, [&](int j) { unit[j] = raw[j] / length; });
  return norm;
}

/// An image or a text, on the way back.
struct Side {
  const float* unit;
  const float* sum;
  float norm;
  float* gradient;
};

/// Returns the part of the unit vector's gradient that lies along it, without `factor`.
KOKKOS_INLINE_FUNCTION float pass_back(const Lanes& lanes, int dimensions, const Side& side, const float* partner,
                                       float pair_slope, float factor) {
  const float* unit = side.unit;
  const float* sum = side.sum;
  float* out = side.gradient;
  const float along = lanes.sum(dimensions, [&](int j) {
    out[j] = sum[j] + pair_slope * partner[j];
    return out[j] * unit[j];
  });
  const float radial = side.norm < kShortest ? 0 : along;  // a shorter vector was divided by a constant
  const float weight = factor / larger(side.norm, kShortest);
  lanes.each(dimensions, [&](int j) { out[j] = (out[j] - radial * unit[j]) * weight; });
  return along;
}

}  // namespace

void read_scalars(Buffer log_scale, Buffer bias, Buffer numbers) {
  const float* logarithm = log_scale.as<const float>();
  const float* offset = bias.size() > 0 ? bias.as<const float>() : nullptr;
  double* out = numbers.as<double>();
  for_each(
      "read_scalars", 1, KOKKOS_LAMBDA(int64_t) {
        out[kLogitScale] = static_cast<float>(exp(static_cast<double>(*logarithm)));  // the tiles take it in fp32
        out[kLogitBias] = offset != nullptr ? *offset : 0;
      });
}

void begin_pairs(Buffer embeddings, const Pairs& pairs) {
  const auto raws = matrix<const float>(embeddings);
  const auto images = matrix<float>(pairs.images);
  const auto texts = matrix<float>(pairs.texts);
  const auto image_sums = matrix<float>(pairs.image_sums);
  const auto norms = matrix<float>(pairs.norms);
  const auto cosines = matrix<float>(pairs.cosines);
  const auto terms = matrix<double>(pairs.terms);
  const int dimensions = static_cast<int>(pairs.images.columns);
  for_each_row(
      "begin_pairs", pairs.images.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        float* image = &images(row, 0);
        float* text = &texts(row, 0);
        float* sum = &image_sums(row, 0);
        const float image_norm = normalise(lanes, dimensions, &raws(row, 0), image);
        const float text_norm = normalise(lanes, dimensions, &raws(row, dimensions), text);
        const float cosine = lanes.sum(dimensions, [&](int j) { return image[j] * text[j]; });
        lanes.each(dimensions, [&](int j) { sum[j] = 0; });
        lanes.once([&] {
          norms(row, 0) = image_norm;
          norms(row, 1) = text_norm;
          cosines(row, 0) = cosine;
          for (int term = 0; term < kPairTerms; ++term) terms(row, term) = 0;
        });
      });
}

void finish_pairs(const Pairs& pairs, Buffer numbers, const StepValues* step, double divisor, Buffer gradients) {
  const auto images = matrix<const float>(pairs.images);
  const auto texts = matrix<const float>(pairs.texts);
  const auto image_sums = matrix<const float>(pairs.image_sums);
  const auto text_sums = matrix<const float>(pairs.text_sums);
  const auto norms = matrix<const float>(pairs.norms);
  const auto terms = matrix<double>(pairs.terms);
  const auto outs = matrix<float>(gradients);
  const double* scalars = numbers.as<const double>();
  const int dimensions = static_cast<int>(pairs.images.columns);
  for_each_row(
      "finish_pairs", pairs.images.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const double scale = scalars[kLogitScale];
        const auto factor = static_cast<float>(scale * step->loss_scale / divisor);
        const auto slope = static_cast<float>(terms(row, kPairSlope));
        const Side image{&images(row, 0), &image_sums(row, 0), norms(row, 0), &outs(row, 0)};
        const Side text{&texts(row, 0), &text_sums(row, 0), norms(row, 1), &outs(row, dimensions)};
        // What lies along the image is the sum of its row's slopes times their cosines.
        const float along = pass_back(lanes, dimensions, image, text.unit, slope, factor);
        pass_back(lanes, dimensions, text, image.unit, slope, factor);
        lanes.once([&] { terms(row, kLogScaleTerm) = scale * along; });
      });
}

void sum_terms(Buffer terms, Buffer parts, const StepValues* step, double divisor, Buffer numbers,
               Buffer log_scale_gradient, Buffer bias_gradient) {
  const auto ins = matrix<const double>(terms);
  const auto sums = matrix<double>(parts);
  const int64_t rows = terms.rows;
  for_each(
      "sum_terms", parts.size(), KOKKOS_LAMBDA(int64_t index) {
        const int64_t part = index / kPairTerms;
        const int64_t term = index % kPairTerms;
        double sum = 0;
        for (int64_t row = part; row < rows; row += kTermParts) sum += ins(row, term);
        sums(part, term) = sum;
      });
  double* out = numbers.as<double>();
  float* by_log_scale = log_scale_gradient.size() > 0 ? log_scale_gradient.as<float>() : nullptr;
  float* by_bias = bias_gradient.size() > 0 ? bias_gradient.as<float>() : nullptr;
  for_each(
      "sum_term_parts", kPairTerms, KOKKOS_LAMBDA(int64_t term) {
        double sum = 0;
        for (int64_t part = 0; part < kTermParts; ++part) sum += sums(part, term);
        const auto gradient = static_cast<float>(sum / divisor * step->loss_scale);
        if (term == kLossTerm) out[kMeanLoss] = sum / divisor;
        if (term == kLogScaleTerm && by_log_scale != nullptr) *by_log_scale += gradient;
        if (term == kBiasTerm && by_bias != nullptr) *by_bias += gradient;
      });
}

void clamp_scalar(Buffer value, float low, float high) {
  float* scalar = value.as<float>();
  for_each("clamp_scalar", 1, KOKKOS_LAMBDA(int64_t) { *scalar = clamped(*scalar, low, high); });
}

}  // namespace throng::kernels
