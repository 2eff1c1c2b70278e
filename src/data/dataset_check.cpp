#include "data/dataset_check.hpp"

#include "core/error.hpp"
#include "core/log.hpp"
#include "io/shard_file.hpp"

namespace throng {
namespace {

void check_contents(const DatasetInfo& dataset, int64_t shard, std::vector<std::string>& faults) {
  try {
    const ShardReader reader(dataset, shard);
    ImageNamer name(dataset);
    BlockContents contents;
    const Range blocks = dataset.blocks.blocks_of(shard);
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      reader.read({&block, 1}, contents);
      for (const StoredSample& sample : contents.samples) {
        if (!sample.intact) faults.push_back(name(sample.image) + " fails its checksum");
      }
    }
    reader.names();  // throws if the table of names is damaged
  } catch (const Error& error) {
    faults.push_back(fmt::format("{} is damaged: {}", dataset.shard_path(shard).string(), error.what()));
  }
}

}  // namespace

std::vector<std::string> find_faults(const DatasetInfo& dataset, bool read_contents, const Communicator& ranks) {
  std::vector<std::string> faults;
  const Range mine = Partition(dataset.blocks.shards(), ranks.size())[ranks.rank()];
  {
    Progress progress("Checking shards", mine.size());
    for (int64_t shard = mine.begin; shard < mine.end; ++shard) {
      const std::string fault = shard_fault(dataset, shard);
      if (!fault.empty()) faults.push_back(fault);
      if (fault.empty() && read_contents) check_contents(dataset, shard, faults);
      progress.update(shard + 1 - mine.begin);
    }
  }
  std::string joined;
  for (const std::string& fault : faults) joined.append(fault).push_back('\0');
  faults.clear();
  for (const std::string& of_rank : ranks.all_gather(joined)) {
    for (size_t at = 0; at < of_rank.size(); at += faults.back().size() + 1) faults.emplace_back(&of_rank[at]);
  }
  return faults;
}

}  // namespace throng
