#include "data/load/read_schedule.hpp"

#include <algorithm>

namespace throng {
namespace {

using Blocks = std::span<const int64_t>;

/// The largest team that is formed merely to balance the load, since each of its ranks opens all of the team's shards.
constexpr int64_t kMostForEvenLoads = 16;

int64_t count_teams(const BlockTable& table, int64_t window_bytes, int ranks) {
  const int64_t window = std::clamp<int64_t>(window_bytes, 1, total_weight(table));
  const int64_t dealt_bytes = std::min(window, total_weight(table) / table.shards());  // what a team gets at once
  const int64_t for_one_round = ceil_div(dealt_bytes, kRoundBytes);
  // If a window has fewer shards than there are teams, larger teams spread its reading and sending over more ranks.
  const int64_t dealt_blocks = dealt_bytes / (total_weight(table) / table.blocks());
  const int64_t for_even_loads = std::min({ranks / (window / dealt_bytes), dealt_blocks, kMostForEvenLoads});
  return std::max<int64_t>(1, ranks / std::max(for_one_round, for_even_loads));
}

/// Takes blocks off the front of `blocks`: at least one, and more while they fit in `bytes` and are below block `end`.
Blocks take_blocks(const BlockTable& table, Blocks& blocks, int64_t end, int64_t bytes) {
  size_t count = 0;
  do {
    bytes -= table.weight(blocks[count++]);
  } while (count < blocks.size() && blocks[count] < end && table.weight(blocks[count]) <= bytes);
  const Blocks taken = blocks.first(count);
  blocks = blocks.subspan(count);
  return taken;
}

int64_t images_in(const BlockTable& table, Blocks blocks) {
  int64_t images = 0;
  for (const int64_t block : blocks) images += table.images_of(block).size();
  return images;
}

/// The most that one rank reads when `team_size` of them share `blocks`.
int64_t heaviest_part(const BlockTable& table, Blocks blocks, int64_t team_size) {
  const Partition parts(std::ssize(blocks), team_size);
  std::vector<int64_t> weights(team_size);
  for (int64_t i = 0; i < parts.total(); ++i) weights[parts.owner(i)] += table.weight(blocks[i]);
  return std::ranges::max(weights);
}

/// How far a team has got through a window.
struct TeamLoad {
  size_t round = 0;   ///< the round that is being filled
  int64_t bytes = 0;  ///< no rank of the team reads more in that round

  void add(int64_t more_bytes) {
    if (bytes > 0 && bytes + more_bytes > kRoundBytes) *this = {round + 1, 0};
    bytes += more_bytes;
  }
};

}  // namespace

int64_t total_weight(const BlockTable& table) {
  return table.first_byte.back() + kSampleOverheadBytes * table.first_image.back();
}

ReadSchedule::ReadSchedule(const BlockTable& table, int64_t window_bytes, int ranks, int rank)
    : table_(table), teams_(ranks, count_teams(table, window_bytes, ranks)), rank_(rank) {}

std::vector<ReadRound> ReadSchedule::deal(const Window& window) {
  std::vector<ReadRound> rounds;
  std::vector<TeamLoad> loads(teams_.parts());
  int64_t images_dealt = 0;
  for (Blocks rest = window.blocks; !rest.empty(); next_team_ = (next_team_ + 1) % teams_.parts()) {
    const int64_t shard = table_.shard_of(rest.front());
    const int64_t end = table_.blocks_of(shard).end;
    const Range team = teams_[next_team_];
    TeamLoad& load = loads[next_team_];
    while (!rest.empty() && rest.front() < end) {
      const Blocks blocks = take_blocks(table_, rest, end, kRoundBytes * team.size());
      load.add(heaviest_part(table_, blocks, team.size()));
      rounds.resize(std::max(rounds.size(), load.round + 1));
      if (team.contains(rank_)) {
        const Range mine = Partition(std::ssize(blocks), team.size())[rank_ - team.begin];
        rounds[load.round].push_back({shard, blocks.subspan(mine.begin, mine.size()),
                                      images_dealt + images_in(table_, blocks.first(mine.begin))});
      }
      images_dealt += images_in(table_, blocks);
    }
  }
  return rounds;
}

}  // namespace throng
