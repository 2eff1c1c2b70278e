// A native tower: one of the networks that are written in C++ (network.cpp), and run without autograd.
#pragma once

#include "tower/native/network.hpp"
#include "tower/tower.hpp"

namespace throng {

class NativeSpec final : public TowerSpec {
 public:
  explicit NativeSpec(Network described);

  TowerCost cost(const Deck& deck, Space space) const override;
  TowerCost evaluation_cost(Precision precision, Space space, int64_t samples) const override;
  std::unique_ptr<Tower> for_training(const Deck& deck, const Device& device, Collectives& ranks) const override;
  std::unique_ptr<Tower> for_evaluation(Precision precision, const Device& device) const override;
  std::string add_to_onnx(OnnxGraph& graph, const Weights& weights, const std::string& input) const override;

  Network network;
};

}  // namespace throng
