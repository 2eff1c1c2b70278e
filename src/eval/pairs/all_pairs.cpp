#include "eval/pairs/all_pairs.hpp"

#include <cmath>

#include "core/log.hpp"
#include "core/units.hpp"
#include "eval/pairs/roc.hpp"

namespace throng {
namespace {

/// A bin is 2^shift levels wide (see kLevelBits). The first histogram spans the scores from -2 to 2, in bins so much
/// wider than an fp32 screen's error that few pairs need an exact score. Each later one splits one bin of the last.
constexpr int kFirstShift = 48;
constexpr int64_t kFirstBins = int64_t{4} << (kernels::kLevelBits - kFirstShift);
constexpr int kShiftStep = 16;
constexpr int64_t kHistogramBytes = 16 * kMiB;
constexpr int64_t kBytesPerChosenRate = 2 * kMiB;

/// The histogram bin that holds one threshold, which is the score of the best impostor pair that must be rejected.
struct Bracket {
  int64_t start = -(int64_t{2} << kernels::kLevelBits);  ///< the bin is the levels [start, end)
  int64_t end = 0;
  int64_t impostors_above = 0;
  int64_t genuine_above = 0;
  bool settled = false;  ///< whether narrowing further would change nothing

  void narrow(std::span<const int64_t> counts, int shift, int64_t allowed) {
    int64_t bin = std::ssize(counts) / 2 - 1;
    for (; bin > 0 && impostors_above + counts[2 * bin] <= allowed; --bin) {
      impostors_above += counts[2 * bin];
      genuine_above += counts[2 * bin + 1];
    }
    start += bin << shift;
    end = start + (int64_t{1} << shift);
    settled = shift == 0 || counts[2 * bin + 1] == 0;
  }
};

/// The lowest score that the kernel puts at `level` or above. Dividing gets within a few ulps; the rest is a search.
double least_score_at(int64_t level, double unit) {
  constexpr int kRoundings = 4;
  double score = std::ldexp(static_cast<double>(level), -kernels::kLevelBits) / unit;
  for (int step = 0; step < kRoundings && level != 0; ++step) score = std::nextafter(score, -HUGE_VAL);
  while (static_cast<int64_t>(std::floor(std::ldexp(score * unit, kernels::kLevelBits))) < level) {
    score = std::nextafter(score, HUGE_VAL);
  }
  return score;
}

/// Sweeps over all pairs once. Returns [histograms, bins, 2] counts of impostor and genuine pairs, over all ranks.
std::vector<int64_t> count_pairs(const Search& search, Sweep& sweep, const std::vector<int64_t>& starts, int shift,
                                 int64_t bins) {
  const Array on_device = to_device(search.device, starts);
  const Array counts(search.device, DType::kInt64, std::ssize(starts), 2 * bins);
  Progress progress(fmt::format("Counting pairs, pass {}", (kFirstShift - shift) / kShiftStep + 1),
                    search.queries.rows());
  for (const Range block : sweep.blocks()) {
    sweep.load_block(block);
    sweep.for_each_tile(
        [&](const kernels::Tile& tile, Range /*rows*/) { kernels::count_levels(tile, on_device, shift, counts); },
        search.same_set() ? block.begin : 0);
    sweep.finish_block(block);
    progress.update(block.end);
  }
  search.collectives.wait(search.collectives.all_reduce(counts, Reduction::kSum));
  search.collectives.synchronise();
  return to_vector<int64_t>(counts);
}

}  // namespace

AllPairs score_all_pairs(const Search& search, SweepOptions options, std::span<const double> chosen_fars) {
  if (options.screen != ScreenKind::kExact) options.screen = ScreenKind::kFloat32;
  Sweep sweep(search, options, 0, kHistogramBytes + std::ssize(chosen_fars) * kBytesPerChosenRate);
  AllPairs result;
  std::vector<double> fars(kReportedFars.begin(), kReportedFars.end());
  fars.insert(fars.end(), chosen_fars.begin(), chosen_fars.end());
  std::vector<Bracket> brackets(fars.size());
  for (int shift = kFirstShift; shift >= 0; shift -= kShiftStep) {
    std::vector<int64_t> starts;
    for (const Bracket& bracket : brackets) {
      if (!bracket.settled && std::ranges::count(starts, bracket.start) == 0) starts.push_back(bracket.start);
    }
    if (starts.empty()) break;
    const int64_t bins = shift == kFirstShift ? kFirstBins : int64_t{1} << kShiftStep;
    const std::vector<int64_t> counts = count_pairs(search, sweep, starts, shift, bins);
    for (int64_t bin = 0; shift == kFirstShift && bin < bins; ++bin) {
      result.impostors += counts[2 * bin];
      result.genuine += counts[2 * bin + 1];
    }
    result.tiles = sweep.screen().tiles();
    search.ranks.all_reduce(host_buffer(std::span<int64_t>(result.tiles)), Reduction::kSum);
    if (result.genuine == 0 || result.impostors == 0) return result;
    for (size_t i = 0; i < brackets.size(); ++i) {
      if (brackets[i].settled) continue;
      const int64_t histogram = std::ranges::find(starts, brackets[i].start) - starts.begin();
      brackets[i].narrow(std::span(counts).subspan(histogram * 2 * bins, 2 * bins), shift,
                         allowed_false_accepts(fars[i], result.impostors));
    }
  }
  for (size_t i = 0; i < brackets.size(); ++i) {
    result.points.push_back({fars[i],
                             static_cast<double>(brackets[i].genuine_above) / static_cast<double>(result.genuine),
                             least_score_at(brackets[i].end, sweep.unit())});
  }
  result.chosen.assign(result.points.begin() + kReportedFars.size(), result.points.end());
  result.points.resize(kReportedFars.size());
  return result;
}

}  // namespace throng
