#include "app/embedding_arguments.hpp"

#include "core/activity.hpp"
#include "weights/import.hpp"

namespace throng {

void EmbeddingArguments::declare(Arguments& arguments) {
  model_arguments_.declare(arguments);
  arguments.add("--batch", batch_, "Images that a rank embeds at once; 0 suits the device").between(0, 65536);
  arguments
      .add("--centre-crop", centre_crop_,
           "The share of the shorter side that is kept, as 0.875; 0 stretches the picture, and -1 does as in training")
      .between(-1, 1);
}

ImageEmbedder EmbeddingArguments::load(const Context& context, bool flip) {
  model_ = model_arguments_.load(context);
  if (centre_crop_ < 0) context.world.agree([&] { centre_crop_ = trained_centre_crop(model_arguments_.path); });
  enter_phase("evaluation");
  const int64_t batch = batch_ > 0 ? batch_ : (context.device.space == Space::kCuda ? 256 : 32);
  return {*model_, {.batch = batch, .flip = flip, .centre_crop = centre_crop_}, context.device};
}

void EmbeddingArguments::refuse_not_finite() const {
  throw AgreedError(fmt::format("the model {} gives embeddings that are not finite. {}", model_arguments_.path,
                                model_arguments_.precision == "fp32" ? "It has diverged: use an earlier checkpoint."
                                                                     : "Try --precision fp32."),
                    ExitStatus::kFailure);
}

}  // namespace throng
