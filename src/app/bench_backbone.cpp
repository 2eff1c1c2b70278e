#include <cmath>

#include "app/command.hpp"
#include "app/size_argument.hpp"
#include "app/tf32_choice.hpp"
#include "comm/collectives.hpp"
#include "config/deck.hpp"
#include "core/random.hpp"
#include "core/timer.hpp"
#include "device/array.hpp"
#include "device/device.hpp"
#include "device/tf32.hpp"
#include "formats/text/tokenizer.hpp"
#include "train/replica.hpp"
#include "weights/initial_weights.hpp"

namespace throng {
namespace {

/// One rank's micro-batch: random images and captions, and a random gradient for their embeddings.
struct Inputs {
  Inputs(const Deck& deck, const Device& device, int rank)
      : embeddings(device, DType::kFloat32, deck.train.micro_batch, deck.embedding_columns()),
        squared_norm(device, DType::kFloat32, 1) {
    const Random random(deck.seed, "bench backbone", rank);
    const int64_t row = deck.data.framing.size.bytes();
    std::vector<uint8_t> pixels(deck.train.micro_batch * row);
    for (int64_t i = 0; i < std::ssize(pixels); ++i) pixels[i] = static_cast<uint8_t>(random.bits(i));
    std::vector<float> values(embeddings.size());
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = random.fork(0).normal(i) / deck.train.batch;
    images = to_device(device, pixels, row);
    gradient = to_device(device, values, embeddings.columns);
  }

  /// Each has `length` ids. The last is the highest, as a caption's end token is.
  void add_captions(const Tokenizer& tokenizer, int64_t length, const Device& device) {
    const Random random(1, "bench captions");
    std::vector<int64_t> ids(images.rows * tokenizer.context());
    for (int64_t i = 0; i < std::ssize(ids); ++i) {
      const int64_t place = i % tokenizer.context() + 1;
      if (place <= length)
        ids[i] = place < length ? random.below(i, tokenizer.vocabulary() - 1) : tokenizer.vocabulary() - 1;
    }
    tokens = to_device(device, ids, tokenizer.context());
    token_counts.assign(images.rows, length);
  }

  Batch batch() const {
    if (token_counts.empty()) return {{{kPixels, images}}};
    return {{{kPixels, images}, {kTokens, tokens}, {kTokenCount, host_buffer(token_counts)}}};
  }

  Array images;  ///< [batch, height x width x 3] uint8
  Array tokens;  ///< [batch, context] int64; empty unless the objective is contrastive
  std::vector<int64_t> token_counts;
  Array gradient;      ///< [batch, deck.embedding_columns()] fp32
  Array embeddings;    ///< the same
  Array squared_norm;  ///< [1] fp32
};

void take_step(Replica& replica, const Deck& deck, const Inputs& inputs, StepInputs& step_inputs, int64_t step) {
  step_inputs.set({.step = step});
  replica.begin_step(inputs.batch());
  replica.forward(0, inputs.embeddings);
  replica.backward(0, inputs.gradient, /*starts_reducing=*/true);
  replica.reduce_gradients(inputs.squared_norm);
  const double norm = std::sqrt(to_vector<float>(inputs.squared_norm)[0]);
  if (!std::isfinite(norm)) throw Error("the gradient is not finite at step {}. Lower optimizer.lr.", step);
  const double clipping = deck.optimizer.clip > 0 ? std::min(1.0, deck.optimizer.clip / norm) : 1.0;
  step_inputs.set({.step = step, .lr = deck.optimizer.lr, .gradient_factor = clipping});
  replica.update();
}

class BenchBackbone final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("--arch", arch_, "The network").one_of(architecture_names());
    arguments.add("--batch", batch_, "Images in a step, on each rank").between(2, 1 << 16);
    arguments.add("--precision", precision_, "Of convolutions and matrix products").one_of(precision_names_with_tf32());
    arguments.add("--steps", steps_, "Whole steps to time, update included").at_least(1);
    arguments.add("--warmup", warmup_, "Steps before those").at_least(0);
    arguments.add("--size", size_, "The images' side, or HEIGHT,WIDTH");
    arguments.add("--model", model_, "In place of --arch and --size: a .pt2, or any other backbone.init").path();
    arguments.add("--tokens", tokens_, "With objective=clip or siglip: each caption's tokens; 0 fills the context")
        .at_least(0);
    arguments.add("overrides", overrides_, "A deck's keys, as in backbone.recompute=true");
  }

  Result run(const Context& context) override {
    if (precision_ == "tf32" && !all_have_tf32(context, precision_)) precision_ = "fp32";
    const Tf32Scope tf32(precision_ == "tf32");
    Deck deck;
    context.world.agree([&] { deck = make_deck(context.world.size()); });
    const std::unique_ptr<Collectives> ranks = make_collectives(context.world, context.device);
    Inputs inputs(deck, context.device, ranks->rank());
    const int64_t at_start = peak_bytes(context.device);
    const std::shared_ptr<const TowerSpec> tower = tower_spec(deck, tower_definition(deck));
    if (tower->text && deck.is_contrastive()) {
      const Tokenizer& tokenizer = *tower->text->tokenizer;
      inputs.add_captions(tokenizer, caption_length(tokenizer.context()), context.device);
    }
    StepInputs step_inputs(context.device);
    Replica replica(deck, *tower, Range{0, batch_}.shifted(ranks->rank() * batch_), batch_, context.device, *ranks,
                    step_inputs);
    if (!deck.backbone.init.empty()) load_initial_weights(deck, *tower, replica.tower().parameters);
    const int64_t before_steps = peak_bytes(context.device);
    std::vector<double> seconds;
    for (int64_t step = 1; step <= warmup_ + steps_; ++step) {
      const Stopwatch clock;
      take_step(replica, deck, inputs, step_inputs, step);
      ranks->synchronise();
      if (step > warmup_) seconds.push_back(clock.seconds());
    }
    const double per_step = context.world.all_reduce(median(seconds), Reduction::kMax);
    const int64_t peak = context.world.all_reduce(peak_bytes(context.device), Reduction::kMax);
    const BackboneCosts cost = replica_costs(deck, *tower, context.device.space);
    const double images_per_s = static_cast<double>(deck.train.batch) / per_step;
    const double gflops = cost.flops_per_image * static_cast<double>(batch_) / per_step / 1e9;
    return {{{"seconds_per_step", per_step},
             {"images_per_s", images_per_s},
             {"gflops", gflops},
             {"peak_bytes", peak},
             {"step_bytes", peak - before_steps},
             {"planned_bytes", at_start + cost.state_bytes + cost.activation_bytes + cost.workspace_bytes},
             {"parameters", cost.parameters},
             {"steps", steps_}},
            fmt::format(
                "{} in {}, {} images a rank: {:.4g} s a step (median of {}), {:.1f} images/s, {:.0f} GFLOP/s a rank\n"
                "peak memory {}, of which the steps add {}",
                model_.empty() ? deck.backbone.arch : model_, precision_, batch_, per_step, steps_, images_per_s,
                gflops, format_bytes(peak), format_bytes(peak - before_steps))};
  }

 private:
  Deck make_deck(int ranks) const {
    const std::string text = fmt::format(
        "data.train = 'unused'\n{}\ntrain.batch = {}\ntrain.micro_batch = {}\ntrain.precision = '{}'\noptimizer.lr = "
        "0.001\n",
        model_.empty()
            ? fmt::format("data.size = {}\nbackbone.arch = '{}'", to_setting(size_argument("--size", size_)), arch_)
            : "",
        batch_ * ranks, batch_, precision_of_data(precision_));
    std::vector<std::string> overrides = overrides_;
    if (!model_.empty()) overrides.push_back("backbone.init=" + model_);
    Deck deck = parse_training_deck(text, "the benchmark's deck", overrides);
    if (deck.train.batch != batch_ * ranks || deck.train.micro_batch != batch_) {
      throw InputError("the benchmark runs one micro-batch on each rank. Give its size with --batch.");
    }
    if (tokens_ > 0 && !deck.is_contrastive()) {
      throw InputError("--tokens is for a step of both towers. Add objective=clip, or leave it out.");
    }
    return deck;
  }

  int64_t caption_length(int64_t context) const {
    if (tokens_ > context)
      throw InputError("--tokens {} is more than the model's context. Give at most {}.", tokens_, context);
    return tokens_ > 0 ? tokens_ : context;
  }

  std::string arch_ = "iresnet18";
  std::string model_;
  std::string precision_ = "bf16";
  int64_t batch_ = 16;
  int64_t tokens_ = 0;
  int64_t steps_ = 10;
  int64_t warmup_ = 1;
  std::string size_ = "112";
  std::vector<std::string> overrides_;
};

const Registration<BenchBackbone> kBenchBackbone(
    {"bench backbone", "Time a backbone's training step on random images",
     "throng bench backbone --arch iresnet18 --batch 16 --precision bf16"});

}  // namespace
}  // namespace throng
