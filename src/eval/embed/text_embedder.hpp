// Runs the text side of a two-tower model over batches of captions, and returns their embeddings to the host.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "data/load/stored_images.hpp"
#include "device/array.hpp"
#include "tower/tower.hpp"

namespace throng {

struct TokenisedCaption {
  std::vector<int32_t> ids;  ///< from the start token to the end token, without the padding
  bool was_cut = false;      ///< it had more tokens than the context holds

  static TokenisedCaption of(std::string_view caption, const Tokenizer& tokenizer);
  /// Equal for the captions that the model cannot tell apart, such as "A cat" and "a  cat".
  ContentHash hash() const { return ContentHash::of(std::as_bytes(std::span(ids))); }
};

/// A batch is cut to its longest caption, so an embedding's rounding depends on the other captions in its batch. Where
/// equal captions must tie, embed one of them and copy the result.
class TextEmbedder {
 public:
  TextEmbedder(Tower& model, std::shared_ptr<const Tokenizer> tokenizer, int64_t batch, const Device& device);

  int64_t batch() const { return tokens_.rows; }
  int64_t context() const { return tokens_.columns; }
  int64_t dimensions() const { return model_.dimensions(); }
  TokenisedCaption tokenise(std::string_view caption) const { return TokenisedCaption::of(caption, *tokenizer_); }

  /// Whether the batches from now on may use TF32 for the model's fp32 products.
  void use_tf32(bool allowed) { uses_tf32_ = allowed; }

  /// Returns [captions, dimensions], for any number of captions. The rows have unit length, unless the model gave
  /// zeros, NaN or infinity.
  std::vector<float> embed(std::span<const TokenisedCaption> captions);

 private:
  void embed_batch(std::span<const TokenisedCaption> captions, std::span<float> embeddings);

  Tower& model_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  bool uses_tf32_ = false;
  Array tokens_;      ///< [batch, context] int64, on the device
  Array embeddings_;  ///< [batch, dimensions] fp32, on the device
};

/// Throws an Error unless `embedding`, which is of `what`, has a cosine with others.
void require_direction(std::span<const float> embedding, std::string_view what);

}  // namespace throng
