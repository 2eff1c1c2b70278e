// Distillation against its formulas in plain double precision, with gradients by finite differences.
#include <cmath>
#include <numeric>

#include "core/random.hpp"
#include "objective/distil/distil_objective.hpp"
#include "support/decks.hpp"
#include "support/fixture.hpp"
#include "support/toy_model.hpp"

namespace throng::test {
namespace {

using Keys = std::vector<std::string>;
using Vector = std::vector<double>;
using Rows = std::vector<Vector>;

constexpr int64_t kBatch = 28;    // seven micro-batches, which no number of ranks from 2 to 5 shares evenly
constexpr int64_t kClasses = 19;  // so some occur several times in a batch, and some not at all
constexpr int64_t kDimensions = 6;
constexpr int64_t kInputs = 8 * 8 * 3;
constexpr int64_t kSkippedStep = 3;
constexpr double kLossScale = 8;

double dot(const Vector& a, const Vector& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

Vector mixed(double of_a, Vector a, double of_b, const Vector& b) {
  for (size_t j = 0; j < a.size(); ++j) a[j] = of_a * a[j] + of_b * b[j];
  return a;
}

Vector unit(const Vector& a) { return mixed(1 / std::max(1e-12, std::sqrt(dot(a, a))), a, 0, a); }

Rows rows_of(const Buffer& buffer) {
  const Vector values = to_vector<double>(buffer);
  Rows rows;
  for (auto row = values.begin(); row != values.end(); row += buffer.columns)
    rows.emplace_back(row, row + buffer.columns);
  return rows;
}

Vector times(const Rows& matrix, const Vector& x) {
  Vector product;
  for (const Vector& row : matrix) product.push_back(dot(row, x));
  return product;
}

/// The nearest matrix whose singular values are all 1.
Rows orthonormal(Rows matrix) {
  for (int iteration = 0; iteration < 30; ++iteration) {
    const Rows before = matrix;
    for (size_t i = 0; i < matrix.size(); ++i) {
      matrix[i] = mixed(1.5, before[i], 0, before[i]);
      for (const Vector& other : before) matrix[i] = mixed(1, matrix[i], -0.5 * dot(before[i], other), other);
    }
  }
  return matrix;
}

/// One global batch. Each class's pixels are alike, and the student is near the teacher, so that cosines are not all 0.
struct Samples {
  std::vector<uint8_t> pixels;
  std::vector<int64_t> labels;
  std::vector<float> embeddings;
};

/// docs/distillation.md in plain loops, for the feature loss alone or with AdaDistill.
class Reference {
 public:
  Reference(const Deck& deck, const Model& teacher) : deck_(deck), centres_(kClasses, Vector(kDimensions)) {
    teacher_ = rows_of(host_buffer(teacher.weights.values[0], kInputs));
    const int64_t width = teacher.tower->dimensions;
    if (width != kDimensions) map_ = orthonormal(rows_of(WidthMap(deck, width, device()).matrix()));
  }

  Samples draw(int64_t step) const {
    const Random random(1, "batch", step);
    Samples samples;
    for (int64_t i = 0; i < kBatch; ++i) {
      samples.labels.push_back(random.below(-1 - i, kClasses));
      const Random of_class(1, "class", samples.labels.back());
      for (int64_t j = 0; j < kInputs; ++j) {
        samples.pixels.push_back(of_class.below(j, 128) + random.below(i * kInputs + j, 128));
      }
      const Vector target = target_of(teacher_of(samples, i));
      for (int64_t j = 0; j < kDimensions; ++j) {
        samples.embeddings.push_back(static_cast<float>(3 * target[j] + random.fork(i).normal(j)));
      }
    }
    return samples;
  }

  /// Returns the batch's mean loss.
  double score(const Samples& samples) {
    const Rows students = rows_of(host_buffer(samples.embeddings, kDimensions));
    gradients.assign(kBatch, Vector(kDimensions));
    moved_.clear();
    feature_loss = 0;
    double total = 0;
    for (int64_t i = 0; i < kBatch; ++i) {
      const Vector target = target_of(teacher_of(samples, i));
      const Vector centre = unit(centres_[samples.labels[i]]);
      const double of_centre = std::clamp(dot(centre, unit(target)), 1e-6, 1.0);
      const double kept = std::clamp(dot(unit(students[i]), unit(target)) * of_centre, 1e-6, 1.0);
      moved_.push_back(unit(mixed(kept, centre, 1 - kept, unit(target))));
      const auto loss = [&](const Vector& student) {
        const double head = deck_.has_head() ? cos_face(unit(student), samples.labels[i], moved_.back()) : 0;
        return (head + deck_.distil.weight * (2 - 2 * dot(unit(student), target))) / kBatch;
      };
      total += loss(students[i]);
      feature_loss += (2 - 2 * dot(unit(students[i]), target)) / kBatch;
      for (int64_t j = 0; j < kDimensions; ++j) {
        Vector nudge(kDimensions);
        nudge[j] = 1e-6;
        gradients[i][j] = (loss(mixed(1, students[i], 1, nudge)) - loss(mixed(1, students[i], -1, nudge))) / 2e-6;
      }
    }
    return total;
  }

  void update(const Samples& samples, double lr) {
    const Rows students = rows_of(host_buffer(samples.embeddings, kDimensions));
    for (const int64_t label : samples.labels) centres_[label] = Vector(kDimensions);
    for (int64_t i = 0; i < kBatch; ++i) {
      centres_[samples.labels[i]] = mixed(1, centres_[samples.labels[i]], 1, moved_[i]);  // only its direction counts
      const double rate = 0.5 * lr / deck_.optimizer.lr / kBatch;
      for (size_t j = 0; j < map_.size(); ++j) {
        map_[j] = mixed(1, map_[j], rate * unit(students[i])[j], teacher_of(samples, i));
      }
    }
    map_ = orthonormal(map_);
  }

  Rows gradients;
  double feature_loss = 0;

 private:
  Vector teacher_of(const Samples& samples, int64_t i) const {
    return unit(times(teacher_, Vector(&samples.pixels[i * kInputs], &samples.pixels[i * kInputs] + kInputs)));
  }
  Vector target_of(const Vector& teacher) const { return map_.empty() ? teacher : times(map_, teacher); }

  double cos_face(const Vector& student, int64_t label, const Vector& own_centre) const {
    const double own = deck_.head.scale * (dot(student, own_centre) - deck_.head.m);
    double sum = std::exp(own);
    for (int64_t other = 0; other < kClasses; ++other) {
      if (other != label) sum += std::exp(deck_.head.scale * dot(student, unit(centres_[other])));
    }
    return std::log(sum) - own;
  }

  Deck deck_;
  Rows teacher_;
  Rows map_;
  Rows centres_;
  Rows moved_;
};

Deck small_deck(Keys keys) {
  keys.insert(keys.begin(), {"data.size=8", fmt::format("backbone.embedding={}", kDimensions),
                             fmt::format("train.batch={}", kBatch), "train.micro_batch=4"});
  return deck_with(keys);
}

/// Its rows add up to about 0, so that the pixels' common brightness does not make all embeddings alike.
Model toy_teacher(int64_t width) {
  Model teacher{std::make_shared<ToyTowerSpec>(small_deck({fmt::format("backbone.embedding={}", width)}))};
  teacher.weights.values = {std::vector<float>(width * kInputs), std::vector<float>(width)};
  for (int64_t i = 0; i < width * kInputs; ++i) {
    teacher.weights.values[0][i] = Random(1, "teacher").normal(i / 2) * (i % 2 == 0 ? 1.0F : -1.0F);
  }
  return teacher;
}

/// An objective, called in the trainer's order with given embeddings.
class Rig {
 public:
  Rig(const Deck& deck, const ObjectiveSpec& spec)
      : deck_(deck),
        layout_(deck, std::vector<int64_t>(world().size())),
        group_(world().split(has_backbone() ? 0 : 1)),
        collectives_(make_collectives(group_, device())),
        inputs_(device()),
        clock_(device()),
        embeddings_(device(), DType::kFloat32, layout_.embedding_rows(world().rank()), kDimensions),
        gradients_(device(), DType::kFloat32, embeddings_.rows, kDimensions),
        objective_(spec.make({deck_, kClasses, layout_, world(), device(), *collectives_, make_collectives, inputs_,
                              clock_, embeddings_, gradients_})) {}

  Range mine() const { return has_backbone() ? layout_.samples(world().rank()) : Range{}; }

  /// Returns the report, and the gradient of this rank's samples.
  std::pair<Vector, Rows> step(const StepValues& values, const Samples& samples) {
    inputs_.set(values);
    const Batch whole{{{kPixels, host_buffer(samples.pixels, kInputs)}, {kLabel, host_buffer(samples.labels)}}};
    copy(host_buffer(samples.embeddings, kDimensions).slice(mine()), embeddings_.first(mine().size()));
    objective_->begin_step(has_backbone() ? whole.slice(mine()) : Batch{});
    objective_->before_forward();
    for (const Range wave : layout_.waves()) {
      const int64_t end = std::min(wave.end, mine().size() / layout_.micro_batch());
      for (int64_t micro = wave.begin; micro < end; ++micro) objective_->embeddings_ready(micro);
      objective_->score(wave);
      for (int64_t micro = wave.begin; micro < end; ++micro) objective_->wait_for_gradient(micro);
    }
    objective_->finish_transfers();
    collectives_->synchronise();
    std::pair result(objective_->report(), rows_of(gradients_.first(mine().size())));
    if (values.step != kSkippedStep) objective_->update();
    collectives_->synchronise();
    return result;
  }

 private:
  bool has_backbone() const { return layout_.has_backbone(world().rank()); }

  Deck deck_;
  Layout layout_;
  Communicator group_;
  std::unique_ptr<Collectives> collectives_;
  StepInputs inputs_;
  PhaseClock clock_;
  Array embeddings_;
  Array gradients_;
  std::unique_ptr<Objective> objective_;
};

/// Under objective = "classes", the head's part comes from the same head without a teacher, which has its own tests.
void expect_as_the_formulas(const Keys& common, const Keys& of_teacher, int64_t teacher_width) {
  Keys keys = common;
  keys.insert(keys.end(), of_teacher.begin(), of_teacher.end());
  keys.emplace_back("distil.teacher=never-read");
  SCOPED_TRACE(fmt::format("{}, a teacher of {} dimensions", testing::PrintToString(keys), teacher_width));
  const Deck deck = small_deck(keys);
  const Model teacher = toy_teacher(teacher_width);
  Rig rig(deck, *distil_spec(deck, TeacherSpec(deck, teacher), class_vectors_spec(deck)));
  std::optional<Rig> head_alone;
  Deck of_reference = deck;
  if (deck.objective == ObjectiveKind::kClasses) {
    head_alone.emplace(small_deck(common), *objective_spec(small_deck(common)));
    of_reference.objective = ObjectiveKind::kDistil;
  }
  Reference reference(of_reference, teacher);

  for (int64_t step = 1; step <= 5; ++step) {
    const StepValues values{.step = step, .lr = 0.02 * static_cast<double>(step), .loss_scale = kLossScale};
    const Samples samples = reference.draw(step);
    const auto [report, gradients] = rig.step(values, samples);
    double loss = reference.score(samples);
    Rows of_head(rig.mine().size(), Vector(kDimensions));
    if (head_alone) {
      Vector head_report;
      std::tie(head_report, of_head) = head_alone->step(values, samples);
      const double head_loss = world().all_reduce(head_report.empty() ? 0 : head_report[0], Reduction::kMax);
      EXPECT_EQ(report[1], head_loss);
      loss += head_loss;
    }
    EXPECT_NEAR(report.front(), loss, 1e-5 * loss) << step;
    EXPECT_NEAR(report.back(), reference.feature_loss, 1e-5) << step;
    double error = 0;
    for (int64_t i = 0; i < rig.mine().size(); ++i) {
      const Vector wanted = mixed(kLossScale, reference.gradients[rig.mine().begin + i], 1, of_head[i]);
      const Vector difference = mixed(1, gradients[i], -1, wanted);
      error += dot(difference, difference);
    }
    EXPECT_LT(std::sqrt(error), 1e-4) << step;
    if (step != kSkippedStep) reference.update(samples, values.lr);
  }
}

TEST(Distil, TheFeatureLossAlone) {
  for (const int64_t width : {kDimensions, kDimensions + 4, kDimensions - 2}) {
    expect_as_the_formulas({"layout.wave=2"}, {"objective=distil"}, width);
  }
}

TEST(Distil, TheFeatureLossAddsToTheHeadsInEitherLayout) {
  for (const int head_ranks : {0, world().size() / 2}) {
    expect_as_the_formulas({"head.scale=8", "head.sample_rate=0.5", fmt::format("layout.head_ranks={}", head_ranks)},
                           {"distil.weight=3"}, kDimensions + 4);
  }
}

TEST(Distil, AdaDistillInEitherLayoutAndAnyWaves) {
  const Keys ada_distill{"objective=distil", "distil.loss=adadistill", "head.margin=cosface", "head.scale=8"};
  for (const int head_ranks : {0, world().size() / 2}) {
    const std::string layout = fmt::format("layout.head_ranks={}", head_ranks);
    expect_as_the_formulas({layout, "layout.wave=1"}, ada_distill, kDimensions);
    expect_as_the_formulas({layout, "layout.wave=3", "distil.weight=2"}, ada_distill, kDimensions + 4);
  }
}

}  // namespace
}  // namespace throng::test
