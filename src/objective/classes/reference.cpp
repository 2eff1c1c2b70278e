#include "objective/classes/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <set>

#include "core/random.hpp"
#include "kernels/head/class_sampling.hpp"
#include "objective/classes/sharded_head.hpp"

namespace throng {
namespace {

using Vector = std::vector<double>;

double dot(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double margined(const HeadSettings& head, double cosine, double norm) {
  const auto turn = [&](double shift, double eps) {
    const double angle = std::acos(std::clamp(cosine, eps - 1, 1 - eps)) + shift;
    return std::cos(head.gradient == MarginGradient::kExact ? std::clamp(angle, eps, std::numbers::pi - eps) : angle);
  };
  if (head.margin == Margin::kCosFace) return cosine - head.m;
  if (head.margin == Margin::kArcFace) return turn(head.m, 1e-4);
  if (head.margin == Margin::kSoftmax) return cosine;
  const double excess = std::clamp(norm, 0.001, 100.0) - head.norm_mean;
  const double quality = std::clamp(head.h * excess / (head.norm_std + 1e-3), -1.0, 1.0);
  return turn(-head.m * quality, 1e-3) - head.m - head.m * quality;
}

/// By a difference quotient, so that it shares no derivation with the kernel.
double margin_slope(const HeadSettings& head, double cosine, double norm) {
  if (head.gradient == MarginGradient::kUnitSlope) return 1;
  return (margined(head, cosine + 1e-7, norm) - margined(head, cosine - 1e-7, norm)) / 2e-7;
}

/// The row of a class's centre with the highest cosine to `x`, and of equal ones the first.
int64_t winning_row(const HeadSettings& head, int64_t id, std::span<const double> x, std::span<const double> centres,
                    int64_t width) {
  const auto along = [&](int64_t row) {
    const auto w = centres.subspan(row * width, width);
    return dot(x, w) / std::sqrt(dot(w, w));
  };
  int64_t winner = id * head.sub_centres;
  for (int64_t row = winner + 1; row < (id + 1) * head.sub_centres; ++row) {
    if (along(row) > along(winner)) winner = row;
  }
  return winner;
}

/// Points each row of `values` halfway along one of the first `axes` axes, and across the others. The rows of a class's
/// sub-centres get different axes, in an order that changes from class to class.
void lean_on_axes(std::vector<float>& values, int64_t width, int64_t first_row, int64_t axes, double deviation) {
  for (int64_t row = 0; row < std::ssize(values) / width; ++row) {
    const int64_t index = first_row + row;
    std::fill_n(&values[row * width], axes, 0.0F);
    values[row * width + (index + index / axes) % axes] = static_cast<float>(deviation * std::sqrt(width));
  }
}

/// One step of a dense optimiser; `touched` says which rows it may change.
class DenseOptimizer {
 public:
  DenseOptimizer(const OptimizerSettings& settings, size_t size) : settings_(settings), first_(size), second_(size) {}

  template <class Touched>
  void step(Vector& weights, const Vector& gradient, double lr, Touched touched) {
    ++steps_;
    for (size_t i = 0; i < weights.size(); ++i) {
      if (!touched(i)) continue;
      if (!keeps_adam_moments(settings_.kind)) {
        first_[i] = settings_.momentum * first_[i] + gradient[i] + settings_.weight_decay * weights[i];
        weights[i] -= lr * first_[i];
        continue;
      }
      first_[i] = std::lerp(gradient[i], first_[i], settings_.beta1);
      second_[i] = std::lerp(gradient[i] * gradient[i], second_[i], settings_.beta2);
      const double spread = std::sqrt(second_[i] / (1 - std::pow(settings_.beta2, steps_))) + settings_.eps;
      weights[i] -=
          lr * (first_[i] / (1 - std::pow(settings_.beta1, steps_)) / spread + settings_.weight_decay * weights[i]);
    }
  }

 private:
  OptimizerSettings settings_;
  Vector first_;
  Vector second_;
  int steps_ = 0;
};

/// Every class's raw centre as it stands now, on every rank.
Vector all_centres(const ShardedHead& head, const Device& device, Collectives& ranks) {
  const HeadShape& shape = head.shape();
  const Array all(device, DType::kFloat32, shape.classes * shape.sub_centres, shape.width);
  const Array rows(device, DType::kInt32, shape.centre_rows().size());
  kernels::Centres centres = head.store().centres();
  centres.normalised = false;
  kernels::list_rows({0, rows.rows}, rows);
  kernels::gather_centres(centres, rows, all.slice(shape.centre_rows()));
  ranks.wait(ranks.all_reduce(all, Reduction::kSum));
  ranks.synchronise();
  return to_vector<double>(all);
}

/// Infinite if there is a NaN.
double relative_error(const Vector& got, const Vector& wanted) {
  double squares = 0;
  for (size_t i = 0; i < got.size(); ++i) squares += (got[i] - wanted[i]) * (got[i] - wanted[i]);
  return std::isnan(squares) ? INFINITY : std::sqrt(squares / std::max(dot(wanted, wanted), 1e-30));
}

}  // namespace

ReferenceResult reference_head(const HeadSettings& head, std::span<const double> embeddings,
                               std::span<const int64_t> labels, std::span<const double> centres, int64_t width,
                               std::span<const int64_t> sampled) {
  const bool plain = head.margin == Margin::kSoftmax;
  const double scale = plain ? 1 : head.scale;
  const auto batch = static_cast<double>(labels.size());
  const size_t dimensions = embeddings.size() / labels.size();
  ReferenceResult result{0, Vector(embeddings.size()), Vector(centres.size())};
  for (size_t sample = 0; sample < labels.size(); ++sample) {
    const auto x = embeddings.subspan(sample * dimensions, dimensions);
    const double x_length = plain ? 1 : std::sqrt(dot(x, x));
    std::vector<int64_t> winners;
    Vector lengths;
    Vector cosines;
    Vector logits;
    Vector slopes;
    for (const int64_t id : sampled) {
      winners.push_back(winning_row(head, id, x, centres, width));
      const auto w = centres.subspan(winners.back() * width, width);
      lengths.push_back(plain ? 1 : std::sqrt(dot(w, w)));
      const double cosine = plain ? dot(x, w) + w[dimensions] : dot(x, w) / (x_length * lengths.back());
      const bool is_target = id == labels[sample];
      const bool filtered = head.filter > 0 && cosine > head.filter;
      cosines.push_back(cosine);
      logits.push_back(scale * (is_target ? margined(head, cosine, x_length) : (filtered ? 0 : cosine)));
      slopes.push_back(scale * (is_target ? margin_slope(head, cosine, x_length) : (filtered ? 0 : 1)));
    }
    const double most = std::ranges::max(logits);
    double partition = 0;
    for (const double logit : logits) partition += std::exp(logit - most);
    for (size_t k = 0; k < sampled.size(); ++k) {
      const double log_chance = logits[k] - most - std::log(partition);
      const double wanted = head.smoothing / static_cast<double>(sampled.size()) +
                            (sampled[k] == labels[sample] ? 1 - head.smoothing : 0);
      result.loss -= wanted * log_chance / batch;
      const double pull = (std::exp(log_chance) - wanted) * slopes[k] / batch;
      const double radial = plain ? 0 : cosines[k];
      for (size_t j = 0; j < dimensions; ++j) {
        const double x_unit = x[j] / x_length;
        const double w_unit = centres[winners[k] * width + j] / lengths[k];
        result.embedding_gradient[sample * dimensions + j] += pull * (w_unit - radial * x_unit) / x_length;
        result.centre_gradient[winners[k] * width + j] += pull * (x_unit - radial * w_unit) / lengths[k];
      }
      if (plain) result.centre_gradient[winners[k] * width + dimensions] += pull;
    }
  }
  return result;
}

std::vector<int64_t> reference_sample(const Deck& deck, int64_t classes, int64_t step,
                                      std::span<const int64_t> labels) {
  const Random random(deck.seed, "classes", step);
  const auto runs = static_cast<int64_t>(deck.head.sample_rate * static_cast<double>(classes));
  std::set<int64_t> sampled(labels.begin(), labels.end());
  for (int64_t run = 0; run < runs; ++run) {
    const Range ids = Partition(classes, runs)[run];
    sampled.insert((ids.begin + random.below(run, ids.size()) + random.below(-1, classes)) % classes);
  }
  return {sampled.begin(), sampled.end()};
}

double head_error_against_reference(const Deck& deck, const HeadTrial& trial, const Device& device,
                                    Collectives& ranks) {
  const int64_t batch = deck.train.batch;
  const HeadShape shape(deck,
                        {trial.classes, ranks.rank(), ranks.size(), batch / trial.rounds, trial.rounds, device.space});
  StepInputs inputs(device);
  ShardedHead head(deck, shape, device, ranks, inputs);
  if (trial.has_clear_winners) {
    std::vector<float> weights = to_vector<float>(head.store().centres().weights);
    lean_on_axes(weights, shape.width, shape.centre_rows().begin, shape.sub_centres, kernels::kInitialDeviation);
    copy(host_buffer(weights, shape.width), head.store().centres().weights);
  }
  Vector centres = all_centres(head, device, ranks);
  DenseOptimizer optimizer(deck.optimizer, centres.size());
  const Array gradient(device, DType::kFloat32, batch, shape.dimensions);
  HeadSettings settings = deck.head;
  double error = 0;
  for (int64_t step = 1; step <= trial.steps; ++step) {
    const Random random(deck.seed, "head trial", step);
    std::vector<int64_t> labels(batch);
    std::vector<float> values(gradient.size());
    for (int64_t i = 0; i < batch; ++i) labels[i] = random.below(-1 - i, trial.classes);
    for (int64_t i = 0; i < gradient.size(); ++i) values[i] = random.normal(i);
    if (trial.has_clear_winners) lean_on_axes(values, shape.dimensions, step, shape.sub_centres, 1);
    const Array embeddings = to_device(device, values, shape.dimensions);

    settings.norm_mean = head.norm_statistics().mean;
    settings.norm_std = head.norm_statistics().std;
    const std::vector<int64_t> sampled = reference_sample(deck, trial.classes, step, labels);
    const ReferenceResult wanted =
        reference_head(settings, Vector(values.begin(), values.end()), labels, centres, shape.width, sampled);

    const double lr = trial.lr * (1 + 0.5 * std::sin(static_cast<double>(step)));
    inputs.set({.step = step, .lr = lr});
    head.begin_step(labels);
    for (int64_t round = 0; round < trial.rounds; ++round) {
      const Range rows = Partition(batch, trial.rounds)[round];
      head.score(round, embeddings.slice(rows), gradient.slice(rows));
    }
    ranks.wait(ranks.all_reduce(gradient, Reduction::kSum));
    ranks.synchronise();
    error = std::max({error, relative_error({head.report().loss}, {wanted.loss}),
                      relative_error(to_vector<double>(gradient), wanted.embedding_gradient)});

    head.update();
    optimizer.step(centres, wanted.centre_gradient, lr * deck.optimizer.head_lr_factor, [&](size_t i) {
      return deck.head.update == HeadUpdate::kExact ||
             std::ranges::binary_search(sampled, static_cast<int64_t>(i) / (shape.sub_centres * shape.width));
    });
  }
  return std::max(error, relative_error(all_centres(head, device, ranks), centres));
}

}  // namespace throng
