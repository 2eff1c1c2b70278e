// The objective that classifies: a softmax, usually with a margin, over a centre for each class.
#pragma once

#include "objective/objective.hpp"

namespace throng {

std::shared_ptr<const ObjectiveSpec> classes_spec(const Deck& deck);

}  // namespace throng
