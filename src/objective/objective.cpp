#include "objective/objective.hpp"

#include "objective/classes/classes_objective.hpp"
#include "objective/contrastive/contrastive_spec.hpp"
#include "objective/distil/distil_objective.hpp"

namespace throng {

std::shared_ptr<const ObjectiveSpec> objective_spec(const Deck& deck) {
  if (deck.is_contrastive()) return contrastive_spec(deck);
  if (!deck.distil.has_teacher()) return classes_spec(deck);
  return distil_spec(deck, TeacherSpec(deck), class_vectors_spec(deck));
}

std::shared_ptr<const ObjectiveSpec> class_vectors_spec(const Deck& deck) {
  return deck.has_head() ? classes_spec(deck) : nullptr;
}

}  // namespace throng
