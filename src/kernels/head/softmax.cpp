#include "kernels/head/softmax.hpp"

#include "kernels/exponential.hpp"
#include "kernels/launch.hpp"

namespace throng::kernels {
namespace {

constexpr float kLowest = -1e30F;
constexpr float kShortest = 1e-12F;

/// Those of a tile's slots that hold a class.
KOKKOS_INLINE_FUNCTION Range in_use(Range slots, const Softmax& softmax) {
  return {slots.begin, clamped(softmax.slots_used, slots.begin, slots.end)};
}

/// The target's column within a tile, or -1.
KOKKOS_INLINE_FUNCTION int column_of(int32_t target, Range slots) {
  return slots.contains(target) ? static_cast<int>(target - slots.begin) : -1;
}

template <class Narrow>
void begin(const Softmax* settings, const Samples& samples, Buffer embeddings, Buffer centre_sum,
           Buffer narrow_embeddings) {
  const auto raws = matrix<const float>(embeddings);
  const auto targets = matrix<const int32_t>(samples.targets);
  const auto partials = matrix<float>(samples.partials);
  const auto units = matrix<float>(samples.unit_embeddings);
  const auto centres = matrix<const float>(samples.target_centres);
  const auto weighted = matrix<float>(samples.weighted_centres);
  const auto sums = matrix<const float>(centre_sum);
  const auto copies = matrix<Narrow>(narrow_embeddings);
  const int dimensions = static_cast<int>(embeddings.columns);
  const int width = static_cast<int>(narrow_embeddings.columns);
  for_each_row(
      "begin_softmax", embeddings.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const Softmax softmax = *settings;
        const float* raw = &raws(row, 0);
        const float* centre = &centres(row, 0);
        const float* sum = &sums(0, 0);
        float* unit = &units(row, 0);
        float* running = &weighted(row, 0);
        Narrow* copy = &copies(row, 0);
        const int given = targets(row, 0) == kNoSample ? 0 : dimensions;
        const float norm = sqrtf(lanes.sum(given, [&](int j) { return raw[j] * raw[j]; }));
        const float factor = softmax.normalised ? 1 / larger(norm, kShortest) : 1;
        lanes.each(width, [&](int j) { unit[j] = j == dimensions ? 1 : 0; });
        lanes.each(given, [&](int j) { unit[j] = raw[j] * factor; });
        lanes.each(width, [&](int j) {
          copy[j] = narrow<Narrow>(unit[j]);
          running[j] = 0;
        });
        const float cosine = lanes.sum(width, [&](int j) { return unit[j] * centre[j]; });
        const float cosine_sum = lanes.sum(width, [&](int j) { return unit[j] * sum[j]; });
        lanes.once([&] {
          const Margined target = targets(row, 0) >= 0 ? apply_margin(softmax.margin, cosine, norm) : Margined{0, 0};
          partials(row, kRunningMax) = kLowest;
          partials(row, kRunningSum) = 0;
          partials(row, kLogitSum) = softmax.scale * (cosine_sum - cosine + target.value);
          partials(row, kTargetLogit) = softmax.scale * target.value;
          partials(row, kTargetCosine) = cosine;
          partials(row, kTargetSlope) = target.slope;
          partials(row, kNorm) = norm;
        });
      });
}

template <class Cosine, class Exponential, bool kFilters>
void exponentiate(const Softmax* settings, const Samples& samples, Range tile_slots, Buffer cosines,
                  Buffer exponentials, Buffer maxima) {
  const auto targets = matrix<const int32_t>(samples.targets);
  const auto partials = matrix<float>(samples.partials);
  const auto ins = matrix<Cosine>(cosines);
  const auto outs = matrix<Exponential>(exponentials);
  const auto noted = matrix<float>(maxima);
  const int columns = static_cast<int>(cosines.columns);
  for_each_row(
      "exponentiate_tile", cosines.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const Softmax softmax = *settings;
        const Range slots = in_use(tile_slots, softmax);
        Cosine* in = &ins(row, 0);
        Exponential* out = &outs(row, 0);
        const int used = static_cast<int>(slots.size());
        const int target = column_of(targets(row, 0), slots);
        if (target >= 0) lanes.once([&] { in[target] = narrow<Cosine>(-INFINITY); });
        const float scale = softmax.scale;
        const float filter = softmax.filter;
        const auto filtered = [&](float cosine, float otherwise) {
          return kFilters && cosine > filter ? 0 : otherwise;
        };
        const auto cosine_of = [&](int j) { return filtered(widen(in[j]), widen(in[j])); };
        const float before = partials(row, kRunningMax);
        const float most = larger(before, lanes.max(used, cosine_of) * scale);
        const float sum = lanes.sum(used, [&](int j) {
          const float exponential = exp_of_negative(cosine_of(j) * scale - most);
          out[j] = narrow<Exponential>(filtered(widen(in[j]), exponential));
          return exponential;
        });
        if (target >= 0) lanes.once([&] { out[target] = Exponential{}; });
        lanes.each(columns - used, [&](int j) { out[used + j] = Exponential{}; });
        lanes.once([&] {
          const float rescale = expf(before - most);
          partials(row, kRunningMax) = most;
          partials(row, kRunningSum) = partials(row, kRunningSum) * rescale + sum;
          partials(row, kRescale) = rescale;
          noted(row, 0) = most;
        });
      });
}

template <class Product>
void add_product(Buffer partials, Buffer product, Buffer sums) {
  const auto factors = matrix<const float>(partials);
  const auto products = matrix<const Product>(product);
  const auto totals = matrix<float>(sums);
  const bool rescales = partials.rows > 0;
  const int width = static_cast<int>(sums.columns);
  for_each_row(
      "accumulate", sums.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const float factor = rescales ? factors(row, kRescale) : 1;
        const Product* in = &products(row, 0);
        float* out = &totals(row, 0);
        lanes.each(width, [&](int j) { out[j] = out[j] * factor + widen(in[j]); });
      });
}

struct Joined {
  float log_partition;
  float others;  ///< the probability of a class other than the target
  float loss;
  float cosine;
};

/// `summed` is a sample's row of kSummedColumns.
KOKKOS_INLINE_FUNCTION Joined join(const Softmax& softmax, float most, const float* summed) {
  const float target = summed[kSummedTargetLogit];
  const float partition = summed[kOthersSum] + expf(target - most);
  const float smoothed = softmax.smoothing * target - softmax.smoothing_per_class * summed[kSummedLogits];
  return {most + logf(partition), summed[kOthersSum] / partition, (most - target) + logf(partition) + smoothed,
          summed[kSummedTargetCosine]};
}

template <class Exponential>
void weigh(const Softmax* settings, const Samples& samples, Range tile_slots, Buffer maxima, float boost, Buffer tile) {
  const auto targets = matrix<const int32_t>(samples.targets);
  const auto totals = matrix<const float>(samples.totals);
  const auto noted = matrix<const float>(maxima);
  const auto tiles = matrix<Exponential>(tile);
  for_each_row(
      "weigh_tile", tile.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const Softmax softmax = *settings;
        const Range slots = in_use(tile_slots, softmax);
        Exponential* values = &tiles(row, 0);
        const float weight = targets(row, 0) == kNoSample ? 0 : boost;
        const float factor = weight * exp_of_negative(smaller(noted(row, 0) - totals(row, kLogPartition), 0.0F));
        const float spread = weight * softmax.smoothing_per_class;
        lanes.each(static_cast<int>(slots.size()),
                   [&](int j) { values[j] = narrow<Exponential>(widen(values[j]) * factor - spread); });
        const int target = column_of(targets(row, 0), slots);
        if (target >= 0)
          lanes.once([&] { values[target] = narrow<Exponential>(boost * totals(row, kTargetCoefficient)); });
      });
}

template <class Cosine>
void count(Buffer target_slots, Buffer target_scores, Range slots, Buffer cosines, Buffer counts) {
  const auto targets = matrix<const int32_t>(target_slots);
  const auto scores = matrix<const float>(target_scores);
  const auto ins = matrix<const Cosine>(cosines);
  const auto outs = matrix<float>(counts);
  for_each_row(
      "count_better", cosines.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const Cosine* in = &ins(row, 0);
        const int target = column_of(targets(row, 0), slots);
        const float score = scores(row, kTargetCosine);
        // Ties and NaNs count against the sample, so that a collapsed model does not look perfect.
        const auto reaches = [&](int j) { return !(widen(in[j]) < score); };
        const int reaching = lanes.count(static_cast<int>(slots.size()), reaches);
        lanes.once([&] { outs(row, 0) += static_cast<float>(reaching - (target >= 0 && reaches(target) ? 1 : 0)); });
      });
}

}  // namespace

void begin_softmax(const Softmax* settings, const Samples& samples, Buffer embeddings, Buffer centre_sum,
                   Buffer narrow_embeddings) {
  with_float_type(narrow_embeddings.type, [&](auto value) {
    begin<decltype(value)>(settings, samples, embeddings, centre_sum, narrow_embeddings);
  });
}

void exponentiate_tile(const Softmax* settings, bool filters, const Samples& samples, Range slots, Buffer cosines,
                       Buffer exponentials, Buffer maxima) {
  with_float_type(exponentials.type, [&](auto value) {
    using Exponential = decltype(value);
    const bool wide = cosines.type == DType::kFloat32;
    const auto filtering = wide ? exponentiate<float, Exponential, true> : exponentiate<Exponential, Exponential, true>;
    const auto plain = wide ? exponentiate<float, Exponential, false> : exponentiate<Exponential, Exponential, false>;
    (filters ? filtering : plain)(settings, samples, slots, cosines, exponentials, maxima);
  });
}

void accumulate(Buffer partials, Buffer product, Buffer sums) {
  with_float_type(product.type, [&](auto value) { add_product<decltype(value)>(partials, product, sums); });
}

void local_largest_logits(const Samples& samples, Buffer largest) {
  const auto targets = matrix<const int32_t>(samples.targets);
  const auto partials = matrix<const float>(samples.partials);
  const auto outs = matrix<float>(largest);
  for_each(
      "local_largest_logits", largest.rows, KOKKOS_LAMBDA(int64_t row) {
        const float target = targets(row, 0) == kTargetElsewhere ? kLowest : partials(row, kTargetLogit);
        outs(row, 0) = larger(target, partials(row, kRunningMax));
      });
}

void local_sums(const Samples& samples, Buffer largest, Buffer summed) {
  const auto partials = matrix<const float>(samples.partials);
  const auto most = matrix<const float>(largest);
  const auto outs = matrix<float>(summed);
  for_each(
      "local_sums", summed.rows, KOKKOS_LAMBDA(int64_t row) {
        outs(row, kOthersSum) = partials(row, kRunningSum) * expf(partials(row, kRunningMax) - most(row, 0));
        outs(row, kSummedLogits) = partials(row, kLogitSum);
        outs(row, kSummedTargetLogit) = partials(row, kTargetLogit);
        outs(row, kSummedTargetCosine) = partials(row, kTargetCosine);
      });
}

void finish_softmax(const Softmax* settings, const Samples& samples, Buffer largest, Buffer summed, Buffer centre_sum,
                    const StepValues* step, int64_t batch, Buffer gradient) {
  const auto targets = matrix<const int32_t>(samples.targets);
  const auto partials = matrix<const float>(samples.partials);
  const auto most = matrix<const float>(largest);
  const auto terms = matrix<const float>(summed);
  const auto totals = matrix<float>(samples.totals);
  const auto units = matrix<const float>(samples.unit_embeddings);
  const auto centres = matrix<const float>(samples.target_centres);
  const auto weighted = matrix<const float>(samples.weighted_centres);
  const auto sums = matrix<const float>(centre_sum);
  const auto outs = matrix<float>(gradient);
  const int dimensions = static_cast<int>(gradient.columns);
  const bool has_own_sum = centre_sum.rows > 1;
  for_each_row(
      "finish_softmax", gradient.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const Softmax softmax = *settings;
        const Joined joined = join(softmax, most(row, 0), &terms(row, 0));
        const float spread = softmax.smoothing_per_class;
        const float coefficient = (softmax.smoothing - spread - joined.others) * partials(row, kTargetSlope);
        const float share = expf(partials(row, kRunningMax) - joined.log_partition);
        const float* unit = &units(row, 0);
        const float* centre = &centres(row, 0);
        const float* running = &weighted(row, 0);
        const float* sum = &sums(has_own_sum ? row : 0, 0);
        float* out = &outs(row, 0);
        const float along = lanes.sum(dimensions, [&](int j) {
          out[j] = running[j] * share + (coefficient + spread) * centre[j] - spread * sum[j];
          return out[j] * unit[j];
        });
        // The way back through the normalisation is linear, so each rank may take it before the shares are summed.
        const float radial = softmax.normalised ? along : 0;
        const float length = softmax.normalised ? larger(partials(row, kNorm), kShortest) : 1;
        const auto factor = static_cast<float>(step->loss_scale / static_cast<double>(batch));
        const float weight = targets(row, 0) == kNoSample ? 0 : factor * softmax.scale / length;
        lanes.each(dimensions, [&](int j) { out[j] = (out[j] - radial * unit[j]) * weight; });
        lanes.once([&] {
          totals(row, kLogPartition) = joined.log_partition;
          totals(row, kTargetCoefficient) = coefficient;
          totals(row, kLoss) = joined.loss;
          totals(row, kCosine) = joined.cosine;
          totals(row, kEmbeddingNorm) = partials(row, kNorm);
        });
      });
}

void weigh_tile(const Softmax* settings, const Samples& samples, Range slots, Buffer maxima, float boost, Buffer tile) {
  with_float_type(tile.type,
                  [&](auto value) { weigh<decltype(value)>(settings, samples, slots, maxima, boost, tile); });
}

void count_better(Buffer targets, Buffer target_scores, Range slots, Buffer cosines, Buffer counts) {
  with_float_type(cosines.type,
                  [&](auto value) { count<decltype(value)>(targets, target_scores, slots, cosines, counts); });
}

}  // namespace throng::kernels
