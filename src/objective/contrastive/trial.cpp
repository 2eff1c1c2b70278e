#include "objective/contrastive/trial.hpp"

#include <algorithm>
#include <cmath>

#include "core/random.hpp"

namespace throng {
namespace {

/// The host holds this many rows at once, so that a large batch's peak is the objective's.
constexpr int64_t kSlabRows = 256;

double in_fp32(double value) { return static_cast<float>(value); }

}  // namespace

Deck contrastive_deck(ObjectiveKind kind, int64_t batch, int64_t dimensions, Precision precision) {
  Deck deck;
  deck.objective = kind;
  deck.backbone.embedding = dimensions;
  deck.train.batch = batch;
  deck.train.micro_batch = 1;
  deck.train.precision = precision;
  return deck;
}

ContrastiveBatch generate_pairs(const Deck& deck, const GeneratedPairs& how) {
  const int64_t dimensions = deck.backbone.embedding;
  const int64_t distinct = how.distinct > 0 ? std::min(how.distinct, deck.train.batch) : deck.train.batch;
  ContrastiveBatch batch{.dimensions = dimensions,
                         .pairs = std::vector<double>(distinct * 2 * dimensions),
                         .log_scale = in_fp32(std::log(how.scale)),
                         .bias = in_fp32(how.bias)};
  const double apart = std::sqrt(1 - how.pair_cosine * how.pair_cosine);
  for (int64_t pair = 0; pair < distinct; ++pair) {
    const Random random = Random(how.seed, "pairs").fork(pair);
    const double image_length = random.uniform(-1, 0.1F, 3);
    const double text_length = random.uniform(-2, 0.1F, 3);
    double* row = &batch.pairs[pair * 2 * dimensions];
    for (int64_t k = 0; k < dimensions; ++k) {
      const double shared = random.normal(k);
      row[k] = in_fp32(image_length * shared);
      row[dimensions + k] = in_fp32(text_length * (how.pair_cosine * shared + apart * random.normal(dimensions + k)));
    }
  }
  const Random picks(how.seed, "repeated pairs");
  for (int64_t i = 0; i < deck.train.batch; ++i) batch.picks.push_back(i < distinct ? i : picks.below(i, distinct));
  return batch;
}

double ContrastiveErrors::worst() const {
  return std::isnan(loss + embeddings + log_scale + bias) ? NAN : std::max({loss, embeddings, log_scale, bias});
}

ContrastiveTrial::ContrastiveTrial(const Deck& deck, const Communicator& world, const Device& device,
                                   Collectives& ranks, const TrialOptions& options)
    : deck_(deck),
      world_(world),
      ranks_(ranks),
      options_(options),
      layout_(deck_, std::vector<int64_t>(world.size())),
      samples_(layout_.samples(world.rank())),
      inputs_(device, {.loss_scale = options.loss_scale}),
      clock_(device),
      embeddings_(device, DType::kFloat32, layout_.embedding_rows(world.rank()), deck_.embedding_columns()),
      gradients_(device, DType::kFloat32, embeddings_.rows, embeddings_.columns),
      scalars_(device, DType::kFloat32, 2),
      scalar_gradients_(device, DType::kFloat32, 2),
      objective_(contrastive_spec(deck_, options.tile)
                     ->make({deck_, 0, layout_, world, device, ranks, make_collectives, inputs_, clock_, embeddings_,
                             gradients_, scalar(0), scalar(1)})),
      graphs_(device, deck_.train.graphs) {}

LearntScalar ContrastiveTrial::scalar(int64_t index) const {
  const Range one{index, index + 1};
  return {scalars_.slice(one), options_.is_locked ? Buffer{} : scalar_gradients_.slice(one)};
}

void ContrastiveTrial::load(const ContrastiveBatch& batch) {
  const int64_t columns = embeddings_.columns;
  fill(embeddings_, NAN);
  for (const Range rows : chunks({0, samples_.size()}, kSlabRows)) {
    std::vector<float> slab;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const auto pair = batch.pairs.begin() + batch.picks.at(samples_.begin + row) * columns;
      slab.insert(slab.end(), pair, pair + columns);
    }
    copy(host_buffer(slab, columns), embeddings_.slice(rows));
  }
  copy(host_buffer(std::vector{static_cast<float>(batch.log_scale), static_cast<float>(batch.bias)}), scalars_);
}

std::vector<double> ContrastiveTrial::step() {
  objective_->begin_step({});
  graphs_.begin_step(objective_->is_usual_step());
  graphs_.run(StepGraphs::kBeforeWait, [&] {
    fill(scalar_gradients_, 0);
    objective_->score({0, layout_.most_micro_batches()});
    objective_->finish_transfers();
  });
  ranks_.synchronise();
  std::vector<double> report = objective_->report();
  graphs_.run(StepGraphs::kAfterWait, [&] { objective_->update(); });
  ranks_.synchronise();
  return report;
}

ContrastiveErrors ContrastiveTrial::errors(const ContrastiveBatch& batch) const {
  const ContrastiveResult wanted = reference_contrastive(deck_.objective, batch);
  enum Sum { kSquaredError, kSquaredSize, kByLogScale, kByBias, kSums };
  std::vector<double> sums(kSums);
  const int64_t columns = gradients_.columns;
  for (const Range rows : chunks({0, samples_.size()}, kSlabRows)) {
    const std::vector<float> found = to_vector<float>(gradients_.slice(rows));
    for (int64_t i = 0; i < std::ssize(found); ++i) {
      const double exact =
          wanted.gradient[batch.picks[samples_.begin + rows.begin + i / columns] * columns + i % columns];
      const double error = found[i] / options_.loss_scale - exact;
      sums[kSquaredError] += error * error;
      sums[kSquaredSize] += exact * exact;
    }
  }
  const std::vector<float> by_scalars = to_vector<float>(scalar_gradients_);
  sums[kByLogScale] = by_scalars[0] / options_.loss_scale;
  sums[kByBias] = by_scalars[1] / options_.loss_scale;
  world_.all_reduce(host_buffer(sums), Reduction::kSum);

  const double learns = options_.is_locked ? 0 : 1;
  return {.loss = std::abs(objective_->report().front() - wanted.loss) / wanted.loss,
          .embeddings = std::sqrt(sums[kSquaredError] / sums[kSquaredSize]),
          .log_scale = std::abs(sums[kByLogScale] - learns * wanted.log_scale_gradient) / wanted.log_scale_terms,
          .bias = std::abs(sums[kByBias] - learns * wanted.bias_gradient) / wanted.bias_terms};
}

}  // namespace throng
