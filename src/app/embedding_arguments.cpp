#include "app/embedding_arguments.hpp"

#include "app/tf32_choice.hpp"
#include "core/activity.hpp"
#include "core/log.hpp"

namespace throng {

void EmbeddingArguments::declare(Arguments& arguments) {
  model_arguments_.declare(arguments);
  std::vector<std::string> precisions = precision_names_with_tf32();
  precisions.emplace_back("auto");
  arguments
      .add("--precision", precision_,
           "Of convolutions and matrix products. tf32 is a GPU's fast fp32, and auto takes it if it keeps the scores")
      .one_of(precisions);
  arguments.add("--tf32-bound", tf32_bound_, "For --precision auto: the most that tf32 may change a sample's cosine")
      .between(0, 2);
  arguments.add("--batch", batch_, "Images or captions that a rank embeds at once; 0 suits the device")
      .between(0, 65536);
}

void EmbeddingArguments::load_tower(const Context& context, bool flip) {
  if (!may_use_tf32()) model_arguments_.precision = precision_named(precision_);
  context.world.agree([&] {
    const std::optional<ChosenCheckpoint> checkpoint = model_arguments_.checkpoint();
    const Model model = model_arguments_.read(checkpoint);
    if (model.tower->text) {
      tokenizer_ = model.tower->text->tokenizer;
    } else if (!text_use_.empty()) {
      throw InputError(
          "{} needs a text side, and the model {} embeds only images. Give a model of two towers, as `throng-import "
          "open_clip:NAME --weights F --out M.pt2` writes it, or a run that began with one.",
          text_use_, path());
    }
    if (checkpoint) checkpoint_ = checkpoint->path;
    stamp_ = ModelStamp::of(model, checkpoint ? checkpoint_ : Path(path()), flip);
    model_ = load_model(model, model_arguments_.precision, context.device);
  });
  enter_phase("evaluation");
}

int64_t EmbeddingArguments::batch(const Context& context) const {
  return batch_ > 0 ? batch_ : (context.device.space == Space::kCuda ? 256 : 32);
}

ImageEmbedder EmbeddingArguments::load(const Context& context, bool flip, const SampleImages& sample) {
  load_tower(context, flip);
  ImageEmbedder embedder(*model_, {.batch = batch(context), .flip = flip}, context.device);
  const bool is_tf32_named = precision_ == "tf32";
  if (may_use_tf32()) precision_ = wants_tf32(context, embedder, sample) ? "tf32" : "fp32";
  embedder.use_tf32(precision_ == "tf32");
  text_takes_tf32_ = is_tf32_named && precision_ == "tf32";
  return embedder;
}

TextEmbedder EmbeddingArguments::load_text(const Context& context) {
  load_tower(context, /*flip=*/false);
  stamp_.is_text = true;
  if (precision_ == "auto") log_info("--precision auto means fp32 for captions, since its trial is made on images.");
  text_takes_tf32_ = precision_ == "tf32" && all_have_tf32(context, precision_);
  if (may_use_tf32() && !text_takes_tf32_) precision_ = "fp32";
  return text_side(context);
}

TextEmbedder EmbeddingArguments::text_side(const Context& context) {
  require(tokenizer_ != nullptr, "a command must require the text side before it loads the model");
  TextEmbedder embedder(*model_, tokenizer_, batch(context), context.device);
  embedder.use_tf32(text_takes_tf32_);
  return embedder;
}

bool EmbeddingArguments::wants_tf32(const Context& context, ImageEmbedder& embedder, const SampleImages& sample) {
  if (!all_have_tf32(context, precision_)) return false;
  if (precision_ == "tf32") return true;
  trial_ = try_tf32(embedder, sample, context.world);
  if (trial_.pairs == 0) {
    log_info("Embedding in fp32, since there is no pair of images on which to try tf32.");
    return false;
  }
  const bool agrees = trial_.difference <= tf32_bound_;
  log_info(
      "Of {} sample pairs, the one that tf32 changes most scores {:.6f} in fp32 and {:.6f} in tf32. The difference, "
      "{:.2g}, is {} --tf32-bound {:g}, so the model runs in {}.",
      trial_.pairs, trial_.fp32_score, trial_.tf32_score, trial_.difference, agrees ? "within" : "beyond", tf32_bound_,
      agrees ? "tf32" : "fp32");
  return agrees;
}

void EmbeddingArguments::report_precision(nlohmann::json& result) const {
  result["precision"] = precision_;
  if (trial_.pairs == 0) return;
  result["tf32_trial"] = {{"pairs", trial_.pairs},
                          {"fp32_score", trial_.fp32_score},
                          {"tf32_score", trial_.tf32_score},
                          {"difference", trial_.difference},
                          {"bound", tf32_bound_}};
}

void EmbeddingArguments::refuse_not_finite() const {
  throw AgreedError(
      fmt::format("the model {} gives embeddings that are not finite. {}", model_arguments_.path,
                  precision_ == "fp32" ? "It has diverged: use an earlier checkpoint." : "Try --precision fp32."),
      ExitStatus::kFailure);
}

}  // namespace throng
