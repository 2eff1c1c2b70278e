#include "data/pack/dataset_writer.hpp"

#include <algorithm>
#include <utility>

#include "comm/gather.hpp"
#include "data/dataset.hpp"
#include "data/pack/messages.hpp"

namespace throng::pack {

namespace fs = std::filesystem;

DatasetWriter::DatasetWriter(Outputs outputs, int64_t attempt, const Communicator& ranks, bool has_captions)
    : outputs_(std::move(outputs)), attempt_(attempt), ranks_(ranks), has_captions_(has_captions) {
  ranks.agree_on_root([&] {
    for (const OutputFolder* output : outputs_) fs::create_directories(attempt_folder(output->scratch(), attempt));
    while (resume_round()) continue;
  });
  shards_written_ = ranks.all_reduce(shards_written_, Reduction::kMax);
}

Path DatasetWriter::record_path(int64_t first_shard) const {
  return outputs_[0]->scratch() / fmt::format("shards-from-{}", first_shard);
}

uint64_t DatasetWriter::stamp_of(const Block& block) const {
  return file_stamp(shard_path(outputs_[block.output]->staging(), block.shard_number));
}

bool DatasetWriter::resume_round() {
  if (!fs::exists(record_path(shards_written_))) return false;
  const std::string record = read_file(record_path(shards_written_), "the record of written shards");
  ByteReader in(record, record_path(shards_written_).string());
  const auto end_shard = in.read<int64_t>();
  const auto blocks = take_list<std::vector<Block>>(in);
  if (!std::ranges::all_of(blocks, [this](const Block& block) { return stamp_of(block) == block.shard_stamp; })) {
    return false;
  }
  blocks_.insert(blocks_.end(), blocks.begin(), blocks.end());
  shards_written_ = end_shard;
  return true;
}

void DatasetWriter::record_round(const std::vector<Block>& blocks, int64_t end_shard) {
  for (const OutputFolder* output : outputs_) sync_to_disk(output->staging());
  std::string record = with_header(end_shard);
  append_list(record, blocks);
  write_file(record_path(shards_written_), record);
  blocks_.insert(blocks_.end(), blocks.begin(), blocks.end());
}

void DatasetWriter::write_round(Shuffle& shuffle, int64_t shards, int64_t weight) {
  // Large blocks are faster to read, but a small data set needs small ones, so that a small window still mixes many.
  const int64_t block_bytes = std::clamp(weight / 512, 16 * kKiB, kMaxBlockBytes);
  const int64_t number = shards_written_ + ranks_.rank();
  shuffle.run_round(shards_written_);
  std::vector<Block> blocks;
  ranks_.agree([&] {
    for (int output = 0; output < std::ssize(outputs_); ++output) {
      std::vector<SampleToStore> samples = shuffle.samples(output);
      if (samples.empty()) continue;
      if (has_captions_) {
        for (SampleToStore& sample : samples) sample.caption = take_caption(sample.bytes);
      }
      // Write in this attempt's own folder first, since a rank of a killed job may still be writing the same shard.
      const Path unfinished = shard_path(attempt_folder(outputs_[output]->scratch(), attempt_), number);
      const Path finished = shard_path(outputs_[output]->staging(), number);
      const ShardSummary shard = write_shard(unfinished, samples, block_bytes);
      fs::rename(unfinished, finished);
      const uint64_t stamp = file_stamp(finished);
      for (size_t block = 0; block < shard.block_images.size(); ++block) {
        blocks.push_back({output, number, shard.digest, stamp, shard.block_images[block], shard.block_bytes[block]});
      }
    }
  });
  const int64_t end_shard = std::min(shards_written_ + ranks_.size(), shards);
  blocks = gather_on_root(ranks_, blocks);
  ranks_.agree_on_root([&] { record_round(blocks, end_shard); });
  shards_written_ = end_shard;
}

std::string DatasetWriter::write_index(int output, int64_t classes, const StringParts& class_names,
                                       int64_t most_pixels) const {
  DatasetInfo info{.classes = classes, .most_pixels = most_pixels, .has_captions = has_captions_};
  ranks_.agree_on_root([&] {
    BlockTable& table = info.blocks;
    for (const Block& block : blocks_) {
      if (block.output != output) continue;
      if (info.shard_numbers.empty() || info.shard_numbers.back() != block.shard_number) {
        info.shard_numbers.push_back(block.shard_number);
        info.shard_digests.push_back(block.shard_digest);
        table.first_block.push_back(table.first_block.back());
      }
      ++table.first_block.back();
      table.first_image.push_back(table.first_image.back() + block.images);
      table.first_byte.push_back(table.first_byte.back() + block.bytes);
    }
    info.images = table.first_image.back();
    throng::write_index(outputs_[output]->staging(), info, class_names);
    sync_to_disk(outputs_[output]->staging());
  });
  return ranks_.broadcast(info.fingerprint);
}

bool is_written(const OutputFolder& output, const std::string& fingerprint) {
  const bool is_staged = is_dataset(output.staging());
  if (!is_staged && !is_dataset(output.folder())) return false;
  const DatasetInfo info = read_index(is_staged ? output.staging() : output.folder());
  const bool some_are_moved = !is_staged || output.has_removed_old_data();
  return info.fingerprint == fingerprint && std::ranges::all_of(info.shard_numbers, [&](int64_t number) {
           return fs::exists(shard_path(output.staging(), number)) ||
                  (some_are_moved && fs::exists(shard_path(output.folder(), number)));
         });
}

std::vector<DatasetInfo> publish(const Outputs& outputs, const Communicator& ranks) {
  ranks.agree_on_root([&] {
    // The main data set is published last, so that whoever waits for it finds the held-out one complete too.
    for (size_t output = outputs.size(); output-- > 0;) outputs[output]->publish();
  });
  std::vector<DatasetInfo> datasets;
  for (const OutputFolder* output : outputs) datasets.push_back(open_dataset(output->folder(), ranks));
  return datasets;
}

}  // namespace throng::pack
