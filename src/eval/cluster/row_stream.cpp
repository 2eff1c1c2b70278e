#include "eval/cluster/row_stream.hpp"

#include <numeric>

#include "core/activity.hpp"
#include "core/log.hpp"
#include "eval/cluster/fixed_point.hpp"

namespace throng {

RowStream::RowStream(const Embeddings& source, const ResidentPlan& plan, const Communicator& ranks,
                     const Device& device)
    : source_(source),
      share_(Partition(source.rows(), ranks.size())[ranks.rank()]),
      rounds_(ceil_div(Partition(source.rows(), ranks.size()).largest(), plan.share_rows())),
      buffer_(Array::staging(device, plan.shape.type, plan.share_rows(), source.dimensions())) {}

void RowStream::for_each_round(const std::string& title, const std::function<void(Range rows)>& visit) const {
  Progress progress(title, rounds_);
  for (int64_t round = 0; round < rounds_; ++round) {
    const int64_t begin = std::min(share_.begin + round * round_rows(), share_.end);
    visit({begin, std::min(begin + round_rows(), share_.end)});
    progress.update(round + 1);
  }
}

Buffer RowStream::read(Range rows) const {
  const Buffer values = buffer_.first(rows.size());
  if (!rows.empty()) source_.read(rows, values);
  return values;
}

void RowStream::read_directions(std::span<const int64_t> rows,
                                const std::function<void(size_t, std::span<const int32_t>)>& visit) const {
  std::vector<size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t index) { return rows[index]; });
  std::vector<int32_t> direction(source_.dimensions());
  // Rows that lie close together are read at once, since a compressed file would unpack a chunk for each.
  for (auto next = order.begin(); next != order.end();) {
    const int64_t first = rows[*next];
    const auto end = std::find_if(next, order.end(), [&](size_t index) { return rows[index] >= first + round_rows(); });
    const Buffer values = read({first, rows[*(end - 1)] + 1});
    for (; next != end; ++next) {
      fix_direction(values.slice(Range{0, 1}.shifted(rows[*next] - first)), direction);
      visit(*next, direction);
    }
    beat();
  }
}

}  // namespace throng
