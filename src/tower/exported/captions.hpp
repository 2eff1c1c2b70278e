// How the text side of an exported model takes captions: its tokenizer, and how much of the padding can be left out.
#pragma once

#include <optional>

#include "tower/exported/passes.hpp"

namespace throng::exported {

/// Nothing for a model of one tower. Throws an InputError if the graphs do not take all that the tokenizer gives.
std::optional<TextSide> read_text_side(const Model& model);

/// throng-import leaves the number of tokens free only where the padding cannot change an embedding.
bool takes_cut_captions(const Side& text);

/// Applies contrastive.cut_captions to the training steps, and logs why if the model stands in the way.
bool decide_cutting_in_training(const Model& model, const Deck& deck, Space space);

/// How many of the `context` tokens in each row the text side reads, for captions of these `counts` (kTokenCount).
int64_t cut_length(const Side& text, const Buffer& counts, int64_t context);

/// The most that a run's captions of many lengths add to the memory of the full context.
int64_t bytes_for_lengths(const Method& method, int64_t context);

}  // namespace throng::exported
