#include "data/dataset.hpp"

#include "core/activity.hpp"
#include "core/error.hpp"
#include "io/shard_file.hpp"

namespace throng {

namespace fs = std::filesystem;

bool is_dataset(const Path& folder) {
  std::error_code ignored;
  return fs::is_regular_file(folder / kIndexName, ignored);
}

DatasetInfo open_dataset(const Path& folder) {
  if (is_dataset(folder)) return read_index(folder);
  constexpr const char* kWithCaptions = " (and --captions, if captions are needed)";
  const std::string name = folder.string();
  std::error_code error;
  if (fs::exists(partial_path(folder), error) || fs::exists(partial_path(folder / "dataset"), error)) {
    throw InputError("the data set {} was never finished. Wait for its `throng pack`, or run that again.", name);
  }
  if (!fs::exists(folder, error)) {
    if (error) throw InputError("the data set {} cannot be read: {}. Check the permissions.", name, error.message());
    throw InputError("the data set {} does not exist. Check the path, or make it with `throng pack`{}.", name,
                     kWithCaptions);
  }
  if (fs::exists(shard_path(folder, 0), error)) {
    throw InputError("the data set {} lacks its index, {}. Copy or pack the data again.", name, kIndexName);
  }
  if (folder.extension() == ".h5" && is_dataset(folder.parent_path())) {
    throw InputError("{} is one file of a data set. Name its folder.", name);
  }
  throw InputError("{} is not a packed data set. Make one from it with `throng pack SOURCE --out DIR`{}.", name,
                   kWithCaptions);
}

DatasetInfo open_dataset(const Path& folder, const Communicator& ranks) {
  DatasetInfo dataset{.folder = folder};
  ranks.agree([&] {
    // A rank that cannot see the index also tries to open it, to get the error that says why.
    if (ranks.is_root() || !is_dataset(folder)) dataset = open_dataset(folder);
  });
  const auto broadcast_number = [&](int64_t& number) { ranks.broadcast(host_buffer(std::span(&number, 1))); };
  for (int64_t* number : {&dataset.images, &dataset.classes, &dataset.most_pixels}) broadcast_number(*number);
  dataset.fingerprint = ranks.broadcast(dataset.fingerprint);
  dataset.has_captions = ranks.all_reduce(dataset.has_captions ? 1 : 0, Reduction::kMax) > 0;
  BlockTable& table = dataset.blocks;
  for (std::vector<int64_t>* list : {&table.first_block, &table.first_image, &table.first_byte, &dataset.shard_numbers,
                                     &dataset.shard_digests, &dataset.shard_file_bytes}) {
    int64_t size = std::ssize(*list);
    broadcast_number(size);
    list->resize(size);
    ranks.broadcast(host_buffer(*list));
  }
  return dataset;
}

std::vector<std::string> class_names(const DatasetInfo& dataset) {
  const StringTable table = read_class_names(dataset.folder);
  std::vector<std::string> names(table.size());
  for (int64_t label = 0; label < table.size(); ++label) names[label] = table[label];
  return names;
}

void require_shards(const DatasetInfo& dataset, const Communicator& ranks, std::string_view advice) {
  ranks.agree([&] {
    const Range mine = Partition(dataset.blocks.shards(), ranks.size())[ranks.rank()];
    for (int64_t shard = mine.begin; shard < mine.end; ++shard) {
      if (const std::string fault = quick_shard_fault(dataset, shard); !fault.empty()) {
        throw InputError("{}. {}", fault, advice);
      }
      beat();
    }
  });
}

}  // namespace throng
