#include "eval/embed/tf32_trial.hpp"

#include <cmath>
#include <numeric>

#include "comm/gather.hpp"

namespace throng {
namespace {

constexpr int64_t kSampleImages = 256;

/// The unit embeddings of all ranks' `images`, as [images, dimensions].
std::vector<float> embed_together(ImageEmbedder& embedder, Buffer images, bool tf32, const Communicator& ranks) {
  const int64_t dimensions = embedder.dimensions();
  std::vector<float> mine;
  embedder.use_tf32(tf32);
  for (const Range rows : chunks({0, images.rows}, embedder.batch())) {
    const std::span<float> embeddings = embedder.embed(images.slice(rows));
    for (int64_t i = 0; i < rows.size(); ++i) normalise(embeddings.subspan(i * dimensions, dimensions));
    mine.insert(mine.end(), embeddings.begin(), embeddings.end());
  }
  embedder.use_tf32(false);
  return gather_rows(ranks, mine, dimensions);
}

}  // namespace

Tf32Trial try_tf32(ImageEmbedder& embedder, const SampleImages& sample, const Communicator& ranks) {
  const std::vector<uint8_t> pixels = sample(ceil_div(kSampleImages, ranks.size()), embedder.framing());
  const Buffer images = host_buffer(pixels, embedder.image_bytes());
  const std::vector<float> in_fp32 = embed_together(embedder, images, /*tf32=*/false, ranks);
  const std::vector<float> in_tf32 = embed_together(embedder, images, /*tf32=*/true, ranks);

  const int64_t dimensions = embedder.dimensions();
  const auto score = [&](const std::vector<float>& rows, int64_t i, int64_t j) {
    const float* first = &rows[i * dimensions];
    return std::inner_product(first, first + dimensions, &rows[j * dimensions], 0.0);
  };
  Tf32Trial trial;
  for (int64_t i = 0; i < std::ssize(in_fp32) / dimensions; ++i) {
    for (int64_t j = 0; j < i; ++j) {
      const double fp32_score = score(in_fp32, i, j);
      const double tf32_score = score(in_tf32, i, j);
      const double difference = std::isfinite(tf32_score - fp32_score) ? std::abs(tf32_score - fp32_score) : HUGE_VAL;
      ++trial.pairs;
      if (difference >= trial.difference) trial = {trial.pairs, fp32_score, tf32_score, difference};
    }
  }
  return trial;
}

}  // namespace throng
