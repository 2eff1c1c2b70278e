// The options that name a model, for every command that takes one.
#pragma once

#include <memory>
#include <string>

#include "app/command.hpp"
#include "weights/model_file.hpp"

namespace throng {

struct ModelArguments {
  std::string path;
  Precision precision = Precision::kFloat32;  ///< set by a command that computes with the model
  std::string colour_order = "auto";
  int64_t input_size = 0;
  int64_t last_stride = 0;
  std::vector<double> mean;
  std::vector<double> deviation;

  /// --model, and what a weights file may not show.
  void declare(Arguments& arguments) {
    arguments.add("--model", path, "A checkpoint, a run folder (its newest checkpoint) or a weights file")
        .required()
        .path();
    arguments
        .add("--colour-order", colour_order, "What a weights file's network takes, where the file does not show it")
        .one_of({"auto", "rgb", "bgr"});
    arguments.add("--input-size", input_size, "The side of its images, where the file does not show it; 0 infers it")
        .between(0, 4096);
    arguments.add("--mean", mean, "It takes (pixel / 255 - mean) / std: one number, or red's,green's,blue's")
        .between(0, 1);
    arguments.add("--std", deviation, "Likewise").between(1e-3, 1);
    arguments.add("--last-stride", last_stride, "Of a ResNet's last stage; 0 infers it").between(0, 2);
  }

  ModelOptions options() const {
    for (const std::vector<double>* values : {&mean, &deviation}) {
      if (values->size() == 2 || values->size() > 3) throw InputError("--mean and --std take one number, or three.");
    }
    ModelOptions chosen{.precision = precision,
                        .input_size = input_size,
                        .last_stride = last_stride,
                        .mean = mean,
                        .deviation = deviation};
    if (colour_order != "auto") chosen.bgr = colour_order == "bgr";
    return chosen;
  }

  /// Collective: a model that cannot be loaded is reported once.
  std::unique_ptr<Tower> load(const Context& context) const {
    std::unique_ptr<Tower> model;
    context.world.agree([&] { model = load_model(read_model(path, options()), options().precision, context.device); });
    return model;
  }
};

}  // namespace throng
