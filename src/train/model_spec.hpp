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

/// What makes tokens of a training batch's captions; null if the objective reads none.
inline const Tokenizer* training_tokenizer(const Deck& deck, const ModelSpec& model) {
  return deck.is_contrastive() && model.tower->text ? model.tower->text->tokenizer.get() : nullptr;
}

}  // namespace throng
