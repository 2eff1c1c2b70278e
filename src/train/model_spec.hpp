// What a run trains.
#pragma once

#include "objective/objective.hpp"
#include "tower/tower.hpp"
#include "weights/initial_weights.hpp"

namespace throng {

struct ModelSpec {
  std::shared_ptr<const TowerSpec> tower;
  std::shared_ptr<const ObjectiveSpec> objective;
};

inline ModelSpec model_spec(const Deck& deck) {
  return {tower_spec(deck, tower_definition(deck)), objective_spec(deck)};
}

}  // namespace throng
