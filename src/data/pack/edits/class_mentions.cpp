#include "data/pack/edits/class_mentions.hpp"

#include <algorithm>
#include <utility>

#include "core/activity.hpp"
#include "core/log.hpp"
#include "data/pack/messages.hpp"
#include "formats/tables/csv_writer.hpp"

namespace throng::pack {
namespace {

/// A class that fits a mention, as one number, so that the best on any rank is the least.
struct Candidate {
  static constexpr int64_t kNone = INT64_MAX;

  static int64_t of(bool lacks_source, Fit fit, int64_t label) {
    return int64_t{lacks_source} << 40 | static_cast<int64_t>(fit) << 32 | label;
  }
  static int64_t grade(int64_t candidate) { return candidate >> 32; }
  static bool lacks_source(int64_t candidate) { return candidate >> 40 != 0; }
  static Fit fit(int64_t candidate) { return static_cast<Fit>(grade(candidate) & 0xFF); }
  static int32_t label(int64_t candidate) { return static_cast<int32_t>(candidate & INT32_MAX); }
};

/// Returns (mention, Candidate) for each of this rank's classes and each cell that it fits.
std::vector<std::pair<int64_t, int64_t>> own_candidates(const StringTable& cells, const ClassNames& names,
                                                        bool is_apart) {
  using Hashed = std::pair<uint64_t, int64_t>;
  std::vector<Hashed> by_hash(cells.size());
  for (int64_t mention = 0; mention < cells.size(); ++mention) by_hash[mention] = {loose_hash(cells[mention]), mention};
  std::ranges::sort(by_hash);
  std::vector<std::pair<int64_t, int64_t>> candidates;
  const auto offer = [&](std::string_view name, bool lacks_source, int64_t label) {
    for (const auto& [hash, mention] : std::ranges::equal_range(by_hash, loose_hash(name), {}, &Hashed::first)) {
      const Fit fit = fit_of(cells[mention], name);
      if (fit != Fit::kNone) candidates.emplace_back(mention, Candidate::of(lacks_source, fit, label));
    }
  };
  for (int64_t index = 0; index < names.own().size(); ++index, beat()) {
    const std::string_view name = names.own()[index];
    offer(name, false, names.own_labels().begin + index);
    if (is_apart) offer(name.substr(name.find(':') + 1), true, names.own_labels().begin + index);
  }
  return candidates;
}

/// Collective. Says that two classes fit `cell`, and how to name each.
std::string doubt_between(int64_t best, int64_t rival, std::string_view cell, const ClassNames& names) {
  const std::string one = names.name(Candidate::label(best));
  const std::string other = names.name(Candidate::label(rival));
  if (Candidate::lacks_source(best) != Candidate::lacks_source(rival)) {
    const auto source = [](const std::string& name) { return name.substr(0, name.find(':')); };
    const auto bare = [](const std::string& name) { return name.substr(name.find(':') + 1); };
    return fmt::format(R"("{}" may be the class "{}" of source {}, or "{}" of source {}. Write '{} for the first or )"
                       "'{} for the second, or edit that source in a pack of its own.",
                       unguard_cell(cell), bare(one), source(one), bare(other), source(other), bare(one), other);
  }
  const bool lost_zeros = Candidate::grade(rival) != Candidate::grade(best);
  return fmt::format(R"("{}" may be the class "{}" or "{}"{}. Write '{} or '{}, with the apostrophe.)", cell, one,
                     other, lost_zeros ? ", since spreadsheets drop leading zeros" : "", one, other);
}

}  // namespace

int32_t ClassMentions::add(std::string_view cell, Place place) {
  if (!places_.empty() && places_.back().file != place.file && !numbers_.empty()) numbers_ = {};
  const auto [known, is_new] = numbers_.try_emplace(std::string(cell), static_cast<int32_t>(size()));
  if (is_new) {
    cells_.push_back(cell);
    places_.push_back(place);
  }
  return known->second;
}

void ClassMentions::share(const Communicator& ranks) {
  decltype(numbers_)().swap(numbers_);
  std::string bytes;
  append_strings(bytes, cells_);
  append_list(bytes, places_);
  bytes = ranks.broadcast(std::move(bytes));
  ByteReader in(bytes, "the classes that are named");
  cells_ = take_strings(in);
  places_ = take_list<std::vector<Place>>(in);
}

std::vector<int32_t> ClassMentions::find(const ClassNames& names, bool is_apart, const TypedFiles& files, bool is_quiet,
                                         const Communicator& ranks) {
  if (size() == 0) return {};
  auto candidates = own_candidates(cells_, names, is_apart);
  if (!first_best_.empty()) {
    std::erase_if(candidates, [this](const auto& one) {
      return Candidate::grade(one.second) > Candidate::grade(first_best_[one.first]);
    });
  }
  std::vector<int64_t> best(size(), Candidate::kNone);
  for (const auto& [mention, candidate] : candidates) best[mention] = std::min(best[mention], candidate);
  ranks.all_reduce(host_buffer(best), Reduction::kMin);
  if (first_best_.empty()) first_best_ = best;

  std::vector<int64_t> rivals(size(), Candidate::kNone);
  for (const auto& [mention, candidate] : candidates) {
    const bool is_rival = Candidate::grade(candidate) == Candidate::grade(best[mention]) ||
                          Candidate::lacks_source(candidate) != Candidate::lacks_source(best[mention]) ||
                          (Candidate::fit(candidate) == Fit::kSameNumber &&
                           files.may_have_lost_zeros(places_[mention].file, cells_[mention]));
    if (is_rival && Candidate::label(candidate) != Candidate::label(best[mention])) {
      rivals[mention] = std::min(rivals[mention], candidate);
    }
  }
  ranks.all_reduce(host_buffer(rivals), Reduction::kMin);

  std::vector<int32_t> labels(size(), kMissing);
  for (int64_t mention = 0; mention < size(); ++mention) {
    if (best[mention] == Candidate::kNone) continue;
    labels[mention] = Candidate::label(best[mention]);
    if (rivals[mention] != Candidate::kNone) {
      refuse_first(files, places_[mention], doubt_between(best[mention], rivals[mention], cells_[mention], names),
                   ranks);
    }
    if (Candidate::fit(best[mention]) == Fit::kSameNumber && !std::exchange(is_quiet, true)) {
      log_info("In {}, {} is taken for the class \"{}\", and other numbers likewise.", files.where(places_[mention]),
               cells_[mention], names.name(labels[mention]));
    }
  }
  return labels;
}

void ClassMentions::refuse_missing(const std::vector<int32_t>& labels, const ClassNames& names, const TypedFiles& files,
                                   std::string_view cure, const Communicator& ranks) const {
  const int64_t first = std::ranges::find(labels, kMissing) - labels.begin();
  if (first == size()) return;
  NearName near{std::string(cells_[first])};
  for (int64_t index = 0; index < names.own().size(); ++index) near.offer(names.own()[index]);
  const int64_t others = std::ranges::count(labels, kMissing) - 1;
  refuse_first(files, places_[first],
               fmt::format("there is no class \"{}\"{}. {} {}", unguard_cell(cells_[first]),
                           others > 0 ? fmt::format(", nor {} more that later lines name", others) : "",
                           near.advice(ranks), cure),
               ranks);
}

}  // namespace throng::pack
