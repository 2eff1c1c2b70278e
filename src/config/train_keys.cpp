#include <algorithm>

#include "config/sections.hpp"
#include "core/error.hpp"

namespace throng {

namespace {

void declare_optimizer_keys(KeyTable& table, OptimizerSettings& optimizer) {
  table.choice(
      "optimizer.kind", optimizer.kind, {"sgd", "adamw", "lars", "lamb"},
      "`lars` and `lamb`, for [large batches](large-batches.md), scale the step of each of the backbone's weight "
      "tensors to its norm. Under them the head takes SGD's and AdamW's plain steps. Two towers default to `adamw`.");
  table.number(
      "optimizer.lr", optimizer.lr, Bounds::at_least(0),
      "The learning rate at the end of the warm-up. The default is 0.001 for AdamW, 0.005 for LAMB and 1 for LARS.");
  table.number("optimizer.head_lr_factor", optimizer.head_lr_factor, Bounds::at_least(0),
               "The head's learning rate is the backbone's times this.");
  table.number("optimizer.layer_decay", optimizer.layer_decay, {0, 1, true},
               "The backbone's rate falls by this factor [with each layer](tuning.md#decay-by-layer) from its output "
               "to its input.");
  table.number("optimizer.trust", optimizer.trust, Bounds::positive(),
               "LARS: the trust coefficient. Before momentum, a step moves a tensor by about lr x trust of its norm.");
  table.number("optimizer.momentum", optimizer.momentum, Bounds::below_one(), "SGD and LARS: the momentum.");
  table.number("optimizer.beta1", optimizer.beta1, Bounds::below_one(), "AdamW and LAMB: the first moment's decay.");
  table.number("optimizer.beta2", optimizer.beta2, Bounds::below_one(), "AdamW and LAMB: the second moment's decay.");
  table.number("optimizer.eps", optimizer.eps, Bounds::positive(),
               "AdamW and LAMB: added to the second moment's root.");
  table.number("optimizer.weight_decay", optimizer.weight_decay, Bounds::at_least(0), "As in PyTorch's SGD and AdamW.");
  table.choice(
      "optimizer.spare", optimizer.spare, {"none", "norms", "vectors"},
      "The backbone's parameters that weight decay spares: none, those of BatchNorm and LayerNorm, or all with "
      "one dimension (biases and PReLU slopes too). LARS and LAMB leave the same ones' steps unscaled. They, `clip` "
      "and `siglip` default to `vectors`, which also covers two towers' tables of positions.");
  table.number("optimizer.clip", optimizer.clip, Bounds::at_least(0),
               "The largest norm of the backbone's gradient; 0 turns clipping off.");
  table.choice("optimizer.schedule", optimizer.schedule, {"poly", "step", "cosine", "constant"},
               "How the learning rate falls after the warm-up.");
  table.number("optimizer.power", optimizer.power, Bounds::positive(), "`poly`: the rate is lr x (1 - t)^power.");
  table.numbers("optimizer.milestones", optimizer.milestones, Bounds::positive(),
                "`step`: the epochs after which the rate falls.");
  table.number("optimizer.gamma", optimizer.gamma, {0, 1, true}, "`step`: the factor at each milestone.");
  table.number("optimizer.warmup_epochs", optimizer.warmup_epochs, Bounds::at_least(0),
               "The rate rises linearly from 0 over this long.");
  table.integer("optimizer.warmup_steps", optimizer.warmup_steps, Bounds::at_least(0), "The same, counted in steps.");
}

void resolve_optimizer_defaults(Deck& deck) {
  OptimizerSettings& optimizer = deck.optimizer;
  if (deck.is_contrastive() && !deck.has("optimizer.kind")) optimizer.kind = OptimizerKind::kAdamW;
  if (!deck.has("optimizer.lr")) {
    if (optimizer.kind == OptimizerKind::kAdamW) optimizer.lr = 1e-3;
    if (optimizer.kind == OptimizerKind::kLamb) optimizer.lr = 5e-3;
    if (optimizer.kind == OptimizerKind::kLars) optimizer.lr = 1;
  }
  const bool spares_vectors = uses_trust_ratios(optimizer.kind) || deck.is_contrastive();
  if (spares_vectors && !deck.has("optimizer.spare")) optimizer.spare = SparedFromDecay::kVectors;
}

}  // namespace

std::string batch_norm_caveat(int64_t micro_batch, bool has_frozen_norms) {
  if (micro_batch >= kSoundMicroBatch || has_frozen_norms) return "";
  return fmt::format(
      " BatchNorm would then normalise only {} images together, and below {} its noisy statistics cost accuracy.",
      micro_batch, kSoundMicroBatch);
}

Precision precision_named(const std::string& name) {
  const std::vector<std::string> names = precision_names();
  const auto match = std::ranges::find(names, name);
  if (match == names.end()) throw InputError("\"{}\" is not a precision. Write fp32, bf16 or fp16.", name);
  return static_cast<Precision>(match - names.begin());
}

void declare_train_keys(KeyTable& table, Deck& deck) {
  TrainSettings& train = deck.train;
  table.integer("train.epochs", train.epochs, Bounds::at_least(1), "Passes over the data.");
  table.integer("train.batch", train.batch, Bounds::between(2, 1 << 20), "Images in a step, over all ranks.");
  table.integer("train.micro_batch", train.micro_batch, Bounds::at_least(2),
                "Images that BatchNorm normalises together. It divides the batch, and is the whole batch by default if "
                "that is smaller.");
  table.choice("train.precision", train.precision, precision_names(),
               "Of convolutions and matrix products. `fp16`, for GPUs without bf16, scales the loss dynamically.");
  table
      .integer("train.max_steps", train.max_steps, Bounds::at_least(0),
               "Stop at this step, with a checkpoint; the schedule is unchanged. 0 for no limit.")
      .operational();
  table.number("train.loss_scale", train.loss_scale, Bounds::between(1, 0x1p40),
               "`fp16`: the loss scale to start from. It halves on overflow, and doubles after 2,000 good steps.");
  table
      .integer("train.max_skipped", train.max_skipped, Bounds::at_least(1),
               "So many steps in a row with a non-finite loss or gradient end the job.")
      .operational();
  table.flag("train.bf16_gradients", train.bf16_gradients,
             "Sum the backbone's gradients across ranks in bf16, which halves the traffic.");
  table
      .flag("train.graphs", train.graphs,
            "On a GPU, capture a step's launches as CUDA graphs and replay them, which spares the host's time.")
      .operational();
  table.number("train.ema", train.ema, Bounds::below_one(),
               "Keep [an average of the backbone's weights](tuning.md#an-average-of-the-weights) with this decay in "
               "each step. 0 keeps none.");
  declare_optimizer_keys(table, deck.optimizer);

  LayoutSettings& layout = deck.layout;
  table
      .integer(
          "layout.head_ranks", layout.head_ranks, Bounds::at_least(0),
          "Give the head the last so many ranks to itself. With 0, every rank holds a backbone and a part of the head.")
      .operational();
  table.integer("layout.head_nodes", layout.head_nodes, Bounds::at_least(0), "The same, counted in nodes.")
      .operational();
  table
      .integer(
          "layout.wave", layout.wave, Bounds::at_least(0),
          "Micro-batches whose activations a rank holds at once. 0 means one, or two when the head has its own ranks.")
      .operational();
}

void resolve_train_keys(Deck& deck) {
  TrainSettings& train = deck.train;
  if (!deck.has("train.micro_batch")) train.micro_batch = std::min(train.micro_batch, train.batch);
  if (train.batch % train.micro_batch != 0) {
    int64_t divisor = std::min(train.micro_batch, train.batch);
    while (train.batch % divisor != 0) --divisor;
    if (divisor == 1) divisor = train.batch;
    deck.refuse("train.micro_batch", fmt::format("must divide train.batch = {}. {} does.{}", train.batch, divisor,
                                                 batch_norm_caveat(divisor, deck.backbone.freeze_norm_stats)));
  }

  resolve_optimizer_defaults(deck);
  const OptimizerSettings& optimizer = deck.optimizer;
  if (optimizer.warmup_epochs > static_cast<double>(train.epochs)) {
    deck.refuse("optimizer.warmup_epochs", fmt::format("must be at most train.epochs = {}.", train.epochs));
  }
  if (optimizer.warmup_epochs > 0 && optimizer.warmup_steps > 0) {
    deck.refuse("optimizer.warmup_steps", "and optimizer.warmup_epochs both give the warm-up. Set one of them to 0.");
  }
  if (optimizer.schedule == Schedule::kStep && optimizer.milestones.empty()) {
    deck.refuse("optimizer.schedule",
                "needs optimizer.milestones, the epochs after which the rate falls, as in [12, 20, 24].");
  }
  if (deck.layout.head_ranks > 0 && deck.layout.head_nodes > 0) {
    deck.refuse("layout.head_nodes", "and layout.head_ranks both size the head's group. Set one of them to 0.");
  }
}

}  // namespace throng
