// Whether an exported model is fit for what a deck or a command asks of it. Each refusal is an InputError with the
// cure.
#pragma once

#include <string_view>

#include "config/deck.hpp"
#include "tower/exported/model.hpp"

namespace throng::exported {

void check_image_size(const Model& model, ImageSize size);

/// `purpose` follows "cannot" in the refusal.
void require_evaluation_mode(const Model& model, std::string_view purpose);

void check_training(const Model& model, const Deck& deck, ImageSize size);

/// Says what a user might not expect of a run: a mode that is missing, and the weights that stay as they are.
void log_what_trains(const Model& model);

}  // namespace throng::exported
