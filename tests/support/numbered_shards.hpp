// A packed data set with exactly the shards that a test wants, which `pack` does not let one choose.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "io/shard_file.hpp"
#include "io/string_parts.hpp"

namespace throng::test {

struct ShardShape {
  int64_t shards = 0;
  int64_t images = 0;       ///< in each
  int64_t image_bytes = 0;  ///< at least 800: the file of a 16 x 16 picture is padded to this
  int64_t classes = 0;
  int64_t first_name = 0;  ///< the classes are named by the numbers from this one on
};

/// Image n is a plain picture whose every pixel is n mod 251, and has the label n mod `classes`. Runs on one rank.
inline DatasetInfo write_numbered_shards(const Path& folder, ShardShape shape) {
  std::filesystem::create_directories(folder);
  DatasetInfo info{
      .folder = folder, .images = shape.shards * shape.images, .classes = shape.classes, .most_pixels = 16 * 16};
  BlockTable& table = info.blocks;
  for (int64_t shard = 0; shard < shape.shards; ++shard) {
    std::vector<std::string> files(shape.images, "P6 16 16 255\n");
    std::vector<SampleToStore> samples;
    for (std::string& file : files) {
      const int64_t number = shard * shape.images + std::ssize(samples);
      file.resize(shape.image_bytes, static_cast<char>(number % 251));
      samples.push_back({std::as_bytes(std::span(file)), "plain.ppm", number % shape.classes, number});
    }
    const ShardSummary summary = write_shard(shard_path(folder, shard), samples, kMaxBlockBytes);
    for (size_t block = 0; block < summary.block_images.size(); ++block) {
      table.first_image.push_back(table.first_image.back() + summary.block_images[block]);
      table.first_byte.push_back(table.first_byte.back() + summary.block_bytes[block]);
    }
    table.first_block.push_back(std::ssize(table.first_image) - 1);
    info.shard_numbers.push_back(shard);
    info.shard_digests.push_back(summary.digest);
  }
  StringTable class_names;
  for (int64_t label = 0; label < shape.classes; ++label) {
    class_names.push_back(std::to_string(shape.first_name + label));
  }
  write_index(folder, info, {1, [&](int64_t /*index*/) { return class_names; }});
  return info;
}

}  // namespace throng::test
