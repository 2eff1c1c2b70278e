// An exported tower: a graph from torch.export, which LibTorch runs with autograd and without Python.
#pragma once

#include "tower/exported/exported_tower.hpp"
#include "tower/exported/rehearsal.hpp"
#include "tower/tower.hpp"

namespace throng {

class ExportedSpec final : public TowerSpec {
 public:
  /// Throws an InputError if the model does not take images of that size.
  ExportedSpec(std::shared_ptr<const exported::Model> described, const ImageInput& input);
  ExportedSpec(const ExportedSpec&) = delete;
  ExportedSpec& operator=(const ExportedSpec&) = delete;

  TowerCost cost(const Deck& deck, Space space) const override;
  TowerCost evaluation_cost(Precision precision, Space space, int64_t samples) const override;
  std::unique_ptr<Tower> for_training(const Deck& deck, const Device& device, Collectives& ranks) const override;
  std::unique_ptr<Tower> for_evaluation(Precision precision, const Device& device) const override;
  std::string add_to_onnx(OnnxGraph& graph, const Weights& weights, const std::string& input) const override;

  const std::shared_ptr<const exported::Model> model;

 private:
  /// How many samples, of `most`, go through `side` at once in evaluation.
  int64_t evaluated_together(const exported::Side& side, Space space, int64_t most) const;
  exported::TowerOptions evaluation_options(Space space, int64_t most) const;
  /// The images' area, or the context, over that of the export's example.
  double relative_size(const exported::Side& side) const;
  double training_flops(const exported::Side& side, const exported::Method& method) const;

  mutable exported::Rehearsals rehearsals_;
};

/// How the model's file says that it takes pictures. For one that does not say, its example's size and 0.5.
pt2::Description described_input(const exported::Model& model);

/// `mean` and `deviation` are in RGB order, with one number or three; empty means 0.5.
ImageInput image_input(const Framing& framing, bool bgr, const std::vector<double>& mean,
                       const std::vector<double>& deviation);

}  // namespace throng
