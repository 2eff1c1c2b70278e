#include "eval/embed/text_embedder.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "device/tf32.hpp"
#include "eval/embed/image_embedder.hpp"
#include "formats/text/tokenizer.hpp"

namespace throng {

TokenisedCaption TokenisedCaption::of(std::string_view caption, const Tokenizer& tokenizer) {
  std::vector<int64_t> row(tokenizer.context());
  const Tokenizer::Encoded encoded = tokenizer.encode(caption, row);
  return {{row.begin(), row.begin() + encoded.tokens}, encoded.was_cut};
}

TextEmbedder::TextEmbedder(Tower& model, std::shared_ptr<const Tokenizer> tokenizer, int64_t batch,
                           const Device& device)
    : model_(model),
      tokenizer_(std::move(tokenizer)),
      tokens_(device, DType::kInt64, batch, tokenizer_->context()),
      embeddings_(device, DType::kFloat32, batch, model.dimensions()) {}

std::vector<float> TextEmbedder::embed(std::span<const TokenisedCaption> captions) {
  std::vector<float> embeddings(captions.size() * dimensions());
  for (const Range rows : chunks({0, std::ssize(captions)}, batch())) {
    embed_batch(captions.subspan(rows.begin, rows.size()),
                std::span(embeddings).subspan(rows.begin * dimensions(), rows.size() * dimensions()));
    beat();
  }
  return embeddings;
}

void TextEmbedder::embed_batch(std::span<const TokenisedCaption> captions, std::span<float> embeddings) {
  const int64_t count = std::ssize(captions);
  std::vector<int64_t> padded(count * context());
  std::vector<int64_t> token_counts(count);
  for (int64_t i = 0; i < count; ++i) {
    std::ranges::copy(captions[i].ids, padded.begin() + i * context());
    token_counts[i] = std::ssize(captions[i].ids);
  }
  const Tf32Scope precision(uses_tf32_);
  copy(host_buffer(padded, context()), tokens_.first(count));
  model_.embed_text({{{kTokens, tokens_.first(count)}, {kTokenCount, host_buffer(token_counts)}}},
                    embeddings_.first(count));
  copy(embeddings_.first(count), host_buffer(embeddings, dimensions()));
  for (int64_t i = 0; i < count; ++i) normalise(embeddings.subspan(i * dimensions(), dimensions()));
}

void require_direction(std::span<const float> embedding, std::string_view what) {
  const bool is_finite = std::ranges::all_of(embedding, [](float value) { return std::isfinite(value); });
  if (is_finite && std::ranges::any_of(embedding, [](float value) { return value != 0; })) return;
  throw Error("the embedding of {} is {}. Try --precision fp32; if that fails too, the model has diverged.", what,
              is_finite ? "all zeros" : "not finite");
}

}  // namespace throng
