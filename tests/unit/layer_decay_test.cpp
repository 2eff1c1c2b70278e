#include "optim/layer_decay.hpp"

#include <gmock/gmock.h>

#include <cmath>

namespace throng::test {
namespace {

using testing::ElementsAre;

/// How many layers lie above each parameter. A name that ends in ".w" is a matrix, and any other a vector.
std::vector<int64_t> layers_above(const std::vector<std::string>& names) {
  std::vector<Entry> entries;
  entries.reserve(names.size());
  for (const std::string& name : names) {
    entries.push_back({.name = name, .shape = {name.ends_with(".w") ? 4 : 1, 4}, .order_of_use = std::ssize(entries)});
  }
  std::vector<int64_t> above;
  for (const double factor : rate_factors(entries, 0.5)) above.push_back(std::lround(-std::log2(factor)));
  return above;
}

TEST(LayerDecay, ATransformerHasItsStemItsBlocksAndItsProjection) {
  EXPECT_THAT(layers_above({"embeddings.cls", "embeddings.patch.w", "encoder.layer.0.query.w",
                            "encoder.layer.0.dense.w", "encoder.layer.1.query.w", "encoder.layer.1.dense.w",
                            "layernorm.scale", "pooler.w", "pooler.bias"}),
              ElementsAre(3, 3, 2, 2, 1, 1, 1, 0, 0));
}

TEST(LayerDecay, AStageIsNoBlockAndItsDownsamplingJoinsTheNextBlock) {
  EXPECT_THAT(layers_above({"stem.0.w", "stages.0.blocks.0.dw.w", "stages.0.blocks.0.fc1.w", "stages.1.downsample.1.w",
                            "stages.1.blocks.0.dw.w", "stages.1.blocks.0.fc1.w", "stages.1.blocks.1.dw.w",
                            "stages.1.blocks.1.fc1.w"}),
              ElementsAre(3, 2, 2, 1, 1, 1, 0, 0));
}

TEST(LayerDecay, SqueezeAndExcitationIsNoBlockOfItsOwn) {
  EXPECT_THAT(layers_above({"f.1.block.0.w", "f.1.block.1.fc1.w", "f.1.block.1.fc2.w", "f.1.block.2.w", "f.2.block.0.w",
                            "f.2.block.1.w"}),
              ElementsAre(1, 1, 1, 1, 0, 0));
}

TEST(LayerDecay, WithoutBlocksEachMatrixIsALayer) {
  EXPECT_THAT(layers_above({"scale", "features.0.w", "features.1.bias", "features.3.w", "out.w", "out.bias"}),
              ElementsAre(2, 2, 2, 1, 0, 0));
}

TEST(LayerDecay, EachOfTwoTowersCountsFromItsOwnOutput) {
  using enum Entry::Side;
  std::vector<Entry> entries;
  for (const Entry::Side side : {kImage, kImage, kImage, kText, kText, kNeither}) {
    entries.push_back({.name = "w", .shape = {4, 4}, .order_of_use = std::ssize(entries), .side = side});
  }
  EXPECT_THAT(rate_factors(entries, 0.5), ElementsAre(0.25, 0.5, 1, 0.5, 1, 1));
}

}  // namespace
}  // namespace throng::test
