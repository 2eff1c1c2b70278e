#include "objective/objective.hpp"

#include "objective/classes/classes_objective.hpp"

namespace throng {

std::shared_ptr<const ObjectiveSpec> objective_spec(const Deck& deck) { return classes_spec(deck); }

}  // namespace throng
