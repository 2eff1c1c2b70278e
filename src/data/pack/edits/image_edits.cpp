#include "data/pack/edits/image_edits.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>
#include <utility>

#include "core/activity.hpp"
#include "formats/tables/csv_writer.hpp"

namespace throng::pack {
namespace {

/// Where an image's Assignment is.
struct Address {
  int32_t rank = 0;
  int32_t turn = 0;
  int32_t arrival = 0;

  auto operator<=>(const Address&) const = default;
};

/// Precedes an image's name on its way to the rank that holds the rows of that name.
struct Offer {
  Address address;
  int32_t label = 0;
  bool has_stored_row = false;
  int64_t source_row = 0;
};

/// The best of the images that fit a row.
struct Match {
  Address address;
  Fit fit = Fit::kNone;
  bool has_other_row = true;  ///< whether the row gives a source row that is not this image's
  bool has_stored_row = false;
  bool is_tied = false;
  bool is_in_other_class = false;  ///< whether some image has the name, and not the class
  std::array<uint8_t, static_cast<size_t>(Fit::kNone) + 1> images{};  ///< [fits] how many images fit so, up to 2

  void count(Fit how) { images[static_cast<size_t>(how)] = images_that_fit(how) == 0 ? 1 : 2; }
  int images_that_fit(Fit how) const { return images[static_cast<size_t>(how)]; }
};

struct Change {
  Address address;
  int32_t label = 0;  ///< after all merges, or Assignment::kDropped
};

}  // namespace

/// Finds the image of each of this rank's rows. Every step is collective.
class ImageEdits::Search {
 public:
  Search(const ImageEdits& rows, const EditContext& context, const Communicator& ranks)
      : edits_(rows.edits_),
        cells_(rows.cells_),
        first_grades_(rows.first_grades_),
        context_(context),
        ranks_(ranks),
        matches_(edits_.size()) {
    by_hash_.reserve(edits_.size());
    for (int64_t edit = 0; edit < cells_.size(); ++edit) by_hash_.emplace_back(loose_hash(cells_[edit]), edit);
    std::ranges::sort(by_hash_);
  }

  void offer(int64_t turn, const Manifest& manifest, const std::vector<Assignment>& images) {
    MessageExchange exchange(ranks_);
    for (int32_t i = 0; i < std::ssize(images); ++i) {
      const bool has_stored_row = manifest.stored_rows[i] != kNoStoredRow;
      const int64_t row = has_stored_row ? manifest.stored_rows[i] : images[i].row;
      const Offer offer{{ranks_.rank(), static_cast<int32_t>(turn), i}, images[i].label, has_stored_row, row};
      const std::string_view name = manifest.names[i];
      exchange.add(static_cast<int64_t>(loose_hash(name) % ranks_.size()), with_header(offer, name));
    }
    const StringTable arrived = exchange.deliver();
    for (int64_t i = 0; i < arrived.size(); ++i) {
      const std::string_view name = arrived[i].substr(sizeof(Offer));
      for (const auto& [hash, edit] : std::ranges::equal_range(by_hash_, loose_hash(name), {}, &Hashed::first)) {
        consider(edit, front_value<Offer>(arrived[i]), name);
      }
    }
  }

  void refuse_missing(const Manifests& manifests) const {
    const std::optional<int64_t> own = first_edit([this](int64_t edit) { return matches_[edit].fit == Fit::kNone; });
    const std::vector<Place> places = ranks_.all_gather(own ? edits_[*own].place : Place{INT64_MAX});
    const auto first = std::ranges::min_element(places);
    if (first->file == INT64_MAX) return;
    const auto holder = static_cast<int>(first - places.begin());
    const std::string cell = ranks_.broadcast(std::string(own ? cells_[*own] : ""), holder);
    NearName near(cell);
    manifests([&](int64_t /*turn*/, const Manifest& manifest) {
      for (int64_t i = 0; i < manifest.names.size(); ++i) near.offer(manifest.names[i]);
    });
    const std::string advice = near.advice(ranks_);
    const int64_t all =
        ranks_.all_reduce<int64_t>(std::ranges::count(matches_, Fit::kNone, &Match::fit), Reduction::kSum);
    const std::string problem = fmt::format(
        "{} {}",
        own && matches_[*own].is_in_other_class
            ? fmt::format("the image \"{}\" is not of the class that this row gives it. Its new class belongs in the "
                          "column other.",
                          unguard_cell(cell))
            : fmt::format("there is no image \"{}\". {}", unguard_cell(cell), advice),
        all > 1 ? fmt::format("In all, {} rows fit no image. Check that the edits are for this set.", all)
                : "Mend or remove the row.");
    refuse_first(context_.files, *first, ranks_.rank() == holder ? problem : "", ranks_);
  }

  void refuse_doubts() const {
    refuse([this](int64_t edit) { return matches_[edit].has_stored_row && matches_[edit].has_other_row; },
           "the image \"{}\" does not have the source row that the column row gives. Check that the edits are for this "
           "set, or clear that cell.");
    refuse(
        [this](int64_t edit) {
          return acts(edit) && matches_[edit].fit != Fit::kSameNumber &&
                 matches_[edit].images_that_fit(Fit::kSameNumber) > 0 &&
                 context_.files.may_have_lost_zeros(edits_[edit].place.file, cells_[edit]);
        },
        "\"{}\" may be an image of that name, or one whose leading zeros a spreadsheet has dropped. Write the name "
        "after an apostrophe.");
    refuse(
        [this](int64_t edit) { return acts(edit) && is_tied(edit); },
        "several images are called \"{}\". Say which in the column class, or if they are of one class, in the column "
        "row. If that is filled in, it is for other sources: audit the set that these make.");
  }

  std::vector<Grade> grades() const {
    std::vector<Grade> all(matches_.size());
    std::ranges::transform(matches_, all.begin(), [](const Match& match) {
      return Grade{match.fit, match.has_stored_row, match.images_that_fit(match.fit) > 1};
    });
    return all;
  }

  /// Returns one change for each image of this rank that has any.
  std::vector<Change> changes() const {
    std::vector<int64_t> acting;
    for (int64_t edit = 0; edit < cells_.size(); ++edit) {
      if (acts(edit)) acting.push_back(edit);
    }
    // An image's rows follow each other, with any drop first.
    std::ranges::sort(acting, {}, [this](int64_t edit) {
      return std::tuple(matches_[edit].address, edits_[edit].action != Action::kDrop, edits_[edit].place);
    });
    MessageExchange exchange(ranks_);
    Place conflict_place;
    std::string conflict;
    for (int64_t first = -1; const int64_t edit : acting) {
      const Address address = matches_[edit].address;
      if (first < 0 || address != matches_[first].address) {
        first = edit;
        exchange.add_value(address.rank, Change{address, label_after(edit)});
      } else if (edits_[first].action != Action::kDrop && label_after(edit) != label_after(first) &&
                 (conflict.empty() || edits_[edit].place < conflict_place)) {
        conflict_place = edits_[edit].place;
        conflict = fmt::format("the image \"{}\" is relabelled to another class in {}. Remove one of the two rows.",
                               unguard_cell(cells_[edit]), context_.files.where(edits_[first].place));
      }
    }
    refuse_first(context_.files, conflict_place, conflict, ranks_);
    return exchange.deliver_values<Change>();
  }

 private:
  using Hashed = std::pair<uint64_t, int64_t>;

  bool is_found(int64_t edit) const { return matches_[edit].fit != Fit::kNone; }
  bool acts(int64_t edit) const { return is_found(edit) && edits_[edit].action != Action::kKeep; }

  /// Skipping shifts a raw source's rows, so a tie that `row` settled at first may be open again.
  bool is_tied(int64_t edit) const {
    const bool had_namesake = !first_grades_.empty() && first_grades_[edit].has_namesake;
    return matches_[edit].is_tied || (had_namesake && matches_[edit].has_other_row);
  }

  /// Whether an image that fits in this way cannot be the one that the first search found.
  bool differs_from_first(int64_t edit, Fit fit, bool has_stored_row, bool has_other_row) const {
    if (first_grades_.empty()) return false;
    const Grade& first = first_grades_[edit];
    return fit != first.fit || has_stored_row != first.has_stored_row || (has_stored_row && has_other_row);
  }

  int32_t label_after(int64_t edit) const {
    if (edits_[edit].action == Action::kDrop) return Assignment::kDropped;
    return context_.classes.label_after(context_.target_labels[edits_[edit].target]);
  }

  void consider(int64_t edit, const Offer& image, std::string_view name) {
    const ImageEdit& row = edits_[edit];
    Match& match = matches_[edit];
    const Fit fit = fit_of(cells_[edit], name);
    if (fit == Fit::kNone) return;
    if (row.own_class != ImageEdit::kNoClass && context_.own_labels[row.own_class] != image.label) {
      match.is_in_other_class = true;
      return;
    }
    const bool has_other_row = row.source_row != EditRow::kNoRow && row.source_row != image.source_row;
    if (differs_from_first(edit, fit, image.has_stored_row, has_other_row)) return;
    match.count(fit);
    const auto order = std::pair(has_other_row, fit) <=> std::pair(match.has_other_row, match.fit);
    if (std::is_gt(order)) return;
    match.is_tied = std::is_eq(order);
    match.has_stored_row = image.has_stored_row || (match.is_tied && match.has_stored_row);
    std::tie(match.address, match.fit, match.has_other_row) = std::tie(image.address, fit, has_other_row);
  }

  /// The rows arrived in the order of their places.
  std::optional<int64_t> first_edit(const std::function<bool(int64_t edit)>& is_wrong) const {
    for (int64_t edit = 0; edit < cells_.size(); ++edit) {
      if (is_wrong(edit)) return edit;
    }
    return std::nullopt;
  }

  void refuse(const std::function<bool(int64_t edit)>& is_wrong, fmt::format_string<std::string_view> problem) const {
    const std::optional<int64_t> edit = first_edit(is_wrong);
    refuse_first(context_.files, edit ? edits_[*edit].place : Place(),
                 edit ? fmt::format(problem, unguard_cell(cells_[*edit])) : "", ranks_);
  }

  const std::vector<ImageEdit>& edits_;
  const StringTable& cells_;
  const std::vector<Grade>& first_grades_;
  const EditContext& context_;
  const Communicator& ranks_;
  std::vector<Match> matches_;   ///< [edits]
  std::vector<Hashed> by_hash_;  ///< [edits] the loose_hash() of each one's cell, and its index; sorted
};

void ImageEdits::send(const ImageEdit& edit, std::string_view image, int ranks, MessageExchange& exchange) {
  exchange.add(static_cast<int64_t>(loose_hash(image) % ranks), with_header(edit, image));
}

void ImageEdits::receive(const StringTable& messages) {
  for (int64_t i = 0; i < messages.size(); ++i) {
    edits_.push_back(front_value<ImageEdit>(messages[i]));
    cells_.push_back(messages[i].substr(sizeof(ImageEdit)));
  }
}

int64_t ImageEdits::apply(const Manifests& manifests, const EditContext& context, Assignments& assignments,
                          const Communicator& ranks) {
  Search search(*this, context, ranks);
  manifests([&](int64_t turn, const Manifest& manifest) { search.offer(turn, manifest, assignments[turn]); });
  if (!context.may_be_missing) search.refuse_missing(manifests);
  search.refuse_doubts();
  const std::vector<Change> changes = search.changes();
  if (first_grades_.empty()) first_grades_ = search.grades();

  const auto set_label = [](Assignment& image, int32_t label) {
    image.label = label;
    if (label == Assignment::kDropped) image.output = Assignment::kDropped;
  };
  for (std::vector<Assignment>& images : assignments) {
    for (Assignment& image : images) set_label(image, context.classes.label_after(image.label));
    beat();
  }
  int64_t relabelled = 0;
  for (const auto& [address, label] : changes) {
    Assignment& image = assignments[address.turn][address.arrival];
    if (!image.is_kept() || image.label == label) continue;
    set_label(image, label);
    relabelled += image.is_kept() ? 1 : 0;
  }
  return relabelled;
}

}  // namespace throng::pack
