// The options that name a model, for every command that takes one.
#pragma once

#include <string>

#include "app/command.hpp"
#include "app/size_argument.hpp"
#include "weights/chosen_checkpoint.hpp"
#include "weights/model_file.hpp"

namespace throng {

struct ModelArguments {
  std::string path;
  CheckpointRequest request;
  Precision precision = Precision::kFloat32;  ///< set by a command that computes with the model
  std::string colour_order = "auto";
  std::string input_size = "0";
  int64_t last_stride = 0;
  std::vector<double> mean;
  std::vector<double> deviation;
  double centre_crop = -1;
  std::string filter = "auto";
  std::string crop_rounding = "auto";
  bool pooled = false;

  /// --model, and what a weights file may not show.
  void declare(Arguments& arguments) {
    arguments.add("--model", path, "A checkpoint, a run folder (its newest checkpoint) or a weights file")
        .required()
        .path();
    arguments.flag("--best", request.best, "Take a run folder's best checkpoint in validation, RUN/best.h5");
    arguments.flag("--averaged", request.averaged, "Take the average of train.ema in place of the trained weights");
    arguments.flag("--pooled", pooled, "The model ends in a classifier: take the pooled features before it");
    arguments
        .add("--colour-order", colour_order, "What a weights file's network takes, where the file does not show it")
        .one_of({"auto", "rgb", "bgr"});
    arguments.add("--input-size", input_size,
                  "The side of its images, or HEIGHT,WIDTH, where the file does not show it; 0 infers it");
    arguments.add("--mean", mean, "It takes (pixel / 255 - mean) / std: one number, or red's,green's,blue's")
        .between(0, 1);
    arguments.add("--std", deviation, "Likewise").between(1e-3, 1);
    arguments.add("--last-stride", last_stride, "Of a ResNet's last stage; 0 infers it").between(0, 2);
    arguments
        .add("--centre-crop", centre_crop,
             "The share of the picture's centre that is kept, as 0.875; 0 stretches it all, and -1 does as in training")
        .between(-1, 1);
    arguments.add("--filter", filter, "Pillow's filter that resizes the pictures; auto does as in training")
        .one_of(or_auto(filter_names()));
    arguments
        .add("--crop-rounding", crop_rounding,
             "Of a centre crop's offset: even as in torchvision, down as in Hugging Face")
        .one_of(or_auto(crop_rounding_names()));
  }

  ModelOptions options() const {
    for (const std::vector<double>* values : {&mean, &deviation}) {
      if (values->size() == 2 || values->size() > 3) throw InputError("--mean and --std take one number, or three.");
    }
    ModelOptions chosen{.precision = precision,
                        .last_stride = last_stride,
                        .mean = mean,
                        .deviation = deviation,
                        .filter = filter_named(filter),
                        .crop_rounding = crop_rounding_named(crop_rounding)};
    if (input_size != "0") chosen.input_size = size_argument("--input-size", input_size);
    chosen.pooled = pooled;
    if (centre_crop >= 0) chosen.centre_crop = centre_crop;
    if (colour_order != "auto") chosen.bgr = colour_order == "bgr";
    return chosen;
  }

  /// Nothing for a weights file.
  std::optional<ChosenCheckpoint> checkpoint() const { return choose_checkpoint(path, request); }

  /// `chosen` is what checkpoint() gave.
  Model read(const std::optional<ChosenCheckpoint>& chosen) const {
    ModelOptions asked = options();
    asked.averaged = chosen ? chosen->weights == WeightsKind::kAveraged : request.averaged;
    return read_model(chosen ? chosen->path : Path(path), asked);
  }

 private:
  static std::vector<std::string> or_auto(std::vector<std::string> names) {
    names.insert(names.begin(), "auto");
    return names;
  }
};

}  // namespace throng
