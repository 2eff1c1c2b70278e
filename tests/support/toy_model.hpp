// A whole tower and a whole objective, as small as they can be. Nothing in src/ knows them. They compute in plain
// loops on copies in host memory. So they wait for a GPU at every call, which a real one must not.
#pragma once

#include <functional>

#include "train/model_spec.hpp"

namespace throng::test {

/// Lets a test spoil a step. It gets the step's number and some values that a pass has just written.
using Fault = std::function<void(int64_t step, Buffer values)>;

struct ToyFaults {
  Fault of_embeddings;
  Fault of_gradients;
};

/// embedding = weight x (pixels / 255) + bias
class ToyTower final : public Tower {
 public:
  ToyTower(const TowerSpec& spec, const Device& device, Parameters::Use use, ToyFaults faults)
      : Tower(spec, DType::kFloat32, device, use), faults_(std::move(faults)) {}

  void embed(const Batch& samples, Buffer embeddings) override {
    const int64_t inputs = samples[kPixels].columns;
    const std::vector<double> pixels = to_vector<double>(samples[kPixels]);
    const std::vector<float> weights = to_vector<float>(parameters.value(kWeight));
    const std::vector<float> biases = to_vector<float>(parameters.value(kBias));
    std::vector<double> sums(embeddings.size());
    for (int64_t i = 0; i < embeddings.size(); ++i) {
      const double* image = &pixels[i / dimensions() * inputs];
      const int64_t row = i % dimensions();
      sums[i] = biases[row];
      for (int64_t j = 0; j < inputs; ++j) sums[i] += weights[row * inputs + j] * (image[j] / 255);
    }
    copy(host_buffer(sums), embeddings);
  }

  void forward(const StepInputs& inputs, int64_t micro, const Batch& samples, Buffer embeddings) override {
    embed(samples, embeddings);
    step_ = inputs.on_host().step;
    pixels_of_[micro] = samples[kPixels];
    if (faults_.of_embeddings) faults_.of_embeddings(step_, embeddings);
  }

  void backward(int64_t micro, Buffer gradient, const std::function<void(int entry)>& finished) override {
    const int64_t inputs = pixels_of_.at(micro).columns;
    const std::vector<double> pixels = to_vector<double>(pixels_of_.at(micro));
    const std::vector<float> slopes = to_vector<float>(gradient);
    std::vector<float> of_weights = to_vector<float>(parameters.total(kWeight));
    std::vector<float> of_biases = to_vector<float>(parameters.total(kBias));
    for (int64_t i = 0; i < gradient.size(); ++i) {
      const double* image = &pixels[i / dimensions() * inputs];
      const int64_t row = i % dimensions();
      of_biases[row] += slopes[i];
      for (int64_t j = 0; j < inputs; ++j)
        of_weights[row * inputs + j] += slopes[i] * static_cast<float>(image[j] / 255);
    }
    copy(host_buffer(of_weights), parameters.total(kWeight));
    copy(host_buffer(of_biases), parameters.total(kBias));
    if (faults_.of_gradients) faults_.of_gradients(step_, parameters.total(kWeight));
    finished(kWeight);
  }

 private:
  enum { kWeight, kBias };  // in the order of ToyTowerSpec::entries

  ToyFaults faults_;
  int64_t step_ = 0;
  std::map<int64_t, Buffer> pixels_of_;  ///< by micro-batch
};

class ToyTowerSpec final : public TowerSpec {
 public:
  static constexpr int64_t kActivationBytesPerSample = 1000;

  explicit ToyTowerSpec(const Deck& deck, ToyFaults faults = {}) : faults_(std::move(faults)) {
    architecture = summary = "toy";
    image.framing = deck.data.framing;
    fields = {{kPixels, DType::kUInt8, image.framing.size.bytes()}};
    dimensions = deck.backbone.embedding;
    entries = {
        {.name = "toy.weight", .shape = {dimensions, fields[0].columns}, .initial = {Initial::Kind::kNormal, 0.05}},
        {.name = "toy.bias", .shape = {dimensions}, .initial = {.value = 0.5}}};
  }

  TowerCost cost(const Deck& deck, Space /*space*/) const override {
    return {.activation_bytes = kActivationBytesPerSample * deck.train.micro_batch,
            .flops_per_sample = 4.0 * static_cast<double>(entries[0].size())};
  }
  TowerCost evaluation_cost(Precision /*precision*/, Space /*space*/, int64_t /*samples*/) const override {
    return {.flops_per_sample = 2.0 * static_cast<double>(entries[0].size())};
  }
  std::unique_ptr<Tower> for_training(const Deck& /*deck*/, const Device& device,
                                      Collectives& /*ranks*/) const override {
    return std::make_unique<ToyTower>(*this, device, Parameters::Use::kTraining, faults_);
  }
  std::unique_ptr<Tower> for_evaluation(Precision /*precision*/, const Device& device) const override {
    return std::make_unique<ToyTower>(*this, device, Parameters::Use::kEvaluation, ToyFaults{});
  }

 private:
  ToyFaults faults_;
};

/// Pulls each embedding towards its label's corner, moved by a shift that is learnt too:
/// loss = mean of |embedding - shift - one_hot(label mod dimensions)|^2 / 2.
class ToyObjective final : public Objective {
 public:
  static constexpr const char* kShift = "toy/shift";

  explicit ToyObjective(const ObjectiveSetup& setup) : setup_(setup), shift_(setup.embeddings.columns) {}

  void begin_step(const Batch& batch) override {
    labels_ = batch[kLabel];
    sums_.assign(shift_.size() + 1, 0);
  }

  void score(Range wave) override {
    const int64_t micro_batch = setup_.layout.micro_batch();
    const int64_t dimensions = std::ssize(shift_);
    const auto batch = static_cast<double>(setup_.deck.train.batch);
    const Range rows = Range{wave.begin * micro_batch, wave.end * micro_batch}.intersect({0, labels_.rows});
    const std::vector<float> embeddings = to_vector<float>(setup_.embeddings);
    std::vector<float> gradients(embeddings.size());
    for (int64_t i = rows.begin * dimensions; i < rows.end * dimensions; ++i) {
      const int64_t column = i % dimensions;
      const double corner = labels_.as<int64_t>()[i / dimensions] % dimensions == column ? 1 : 0;
      const double error = embeddings[i] - shift_[column] - corner;
      gradients[i] = static_cast<float>(error / batch * setup_.inputs.on_host().loss_scale);
      sums_[column] -= error / batch;
      sums_.back() += error * error / 2 / batch;
    }
    copy(host_buffer(gradients), setup_.gradients);
    if (wave.end < setup_.layout.most_micro_batches()) return;
    const Array sums = to_device(setup_.device, sums_);
    setup_.group.wait(setup_.group.all_reduce(sums, Reduction::kSum));
    sums_ = to_vector<double>(sums);
  }

  std::vector<double> report() const override { return {sums_.back(), shift_.front()}; }

  void update() override {
    for (size_t j = 0; j < shift_.size(); ++j) shift_[j] -= setup_.inputs.on_host().lr * sums_[j];
  }

  void save(CheckpointWriter& writer) const override {
    const Range mine = Partition(std::ssize(shift_), setup_.world.size())[setup_.world.rank()];
    writer.add({kShift, DType::kFloat64, {std::ssize(shift_)}, mine, [this](Range rows, Buffer slab) {
                  copy(host_buffer(shift_).slice(rows), slab);
                }});
  }

  void restore(const CheckpointReader& checkpoint) override {
    setup_.world.agree([&] { checkpoint.read_whole(kShift, host_buffer(shift_)); });
  }

 private:
  ObjectiveSetup setup_;
  std::vector<double> shift_;  ///< [dimensions], equal on all ranks
  std::vector<double> sums_;   ///< [dimensions + 1]: the shift's gradient, and then the loss
  Buffer labels_;              ///< [this rank's samples] int64
};

class ToyObjectiveSpec final : public ObjectiveSpec {
 public:
  ToyObjectiveSpec() { metrics = {"first_shift"}; }

  ObjectiveCost cost(const Job& job, const Layout& layout, int /*rank*/) const override {
    if (layout.is_split()) job.deck.refuse("layout.head_ranks", "must be 0 for the toy objective.");
    const int64_t bytes = job.deck.backbone.embedding * 8;
    return {.state_bytes = bytes, .largest_array_bytes = bytes, .work_bytes = bytes + 8};
  }
  std::unique_ptr<Objective> make(const ObjectiveSetup& setup) const override {
    return std::make_unique<ToyObjective>(setup);
  }
};

inline ModelSpec toy_model(const Deck& deck) {
  return {std::make_shared<ToyTowerSpec>(deck), std::make_shared<ToyObjectiveSpec>()};
}

}  // namespace throng::test
