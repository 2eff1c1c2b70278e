#include "eval/ijb/ijb_set.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "formats/archives/image_store.hpp"
#include "formats/archives/names.hpp"
#include "formats/tables/table.hpp"

namespace throng {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLandmarkList = "_name_5pts_score.txt";

/// A list whose rows end in, or start with, some numbers. Rows before the first such one are a title or a header.
class List {
 public:
  List(const Path& path, std::string_view row) : table_(path, "the list"), row_(row) {}

  /// Restricts the list to this rank's share of the rows, which start with `count` numbers. Every rank reads the top of
  /// the list first, since in a short list the title and the header may fall into any rank's share.
  void keep_share(size_t count, const Communicator& ranks) {
    next(count, /*is_named=*/false);
    first_row_line_ = table_.line();
    table_.keep_share(ranks.rank(), ranks.size());
  }

  /// Reads the next row, or returns false. Its `count` numbers follow a name if `is_named`, and otherwise come first.
  bool next(size_t count, bool is_named) {
    while (table_.next()) {
      const std::vector<std::string>& fields = table_.fields();
      numbers_.clear();
      if (fields.size() >= count + (is_named ? 1 : 0)) {
        name_fields_ = is_named ? fields.size() - count : 0;
        for (size_t i = name_fields_; i < name_fields_ + count; ++i) {
          if (const std::optional<double> number = parse_number(fields[i])) numbers_.push_back(*number);
        }
      }
      if (numbers_.size() == count) {
        has_rows_ = true;
        return true;
      }
      const bool is_heading = has_rows_ ? table_.line() < first_row_line_ : ++headings_ <= 2;
      if (!is_heading) refuse(fmt::format("a row must be {}.", row_));
    }
    if (!has_rows_) refuse(fmt::format("there is no row of {}.", row_));
    return false;
  }

  std::string name() const { return table_.joined(0, name_fields_); }
  double number(size_t index) const { return numbers_[index]; }
  int64_t id(size_t index) const {
    if (numbers_[index] != std::trunc(numbers_[index]) || std::abs(numbers_[index]) > 0x1p53) {
      refuse(fmt::format("{} is no whole number. A row must be {}.", numbers_[index], row_));
    }
    return static_cast<int64_t>(numbers_[index]);
  }
  [[noreturn]] void refuse(std::string_view problem) const { table_.refuse(problem); }

 private:
  TableReader table_;
  std::string_view row_;  ///< describes a valid row, for errors
  std::vector<double> numbers_;
  size_t name_fields_ = 0;
  bool has_rows_ = false;
  int64_t first_row_line_ = 0;  ///< the line of the first row after the headings; only keep_share() sets it
  int headings_ = 0;
};

class SetReader {
 public:
  SetReader(const Path& root, const Communicator& ranks) : meta_(root / "meta"), ranks_(ranks) {
    set_.crops = root / "loose_crop";
    for (const Path& folder : {meta_, set_.crops}) {
      if (fs::is_directory(folder)) continue;
      throw InputError("{} is not a folder. Give --root the folder that holds loose_crop/ and meta/.", folder.string());
    }
    std::vector<std::string> prefixes;
    for (const auto& entry : fs::directory_iterator(meta_)) {
      const std::string name = entry.path().filename().string();
      if (name.ends_with(kLandmarkList) && !is_clutter(name)) {
        prefixes.push_back(name.substr(0, name.size() - kLandmarkList.size()));
      }
    }
    if (prefixes.size() != 1) {
      throw InputError("{} has {} files named like ijbc{}, and must have one. Keep each set in a folder of its own.",
                       meta_.string(), prefixes.size(), kLandmarkList);
    }
    set_.name = prefixes[0];
  }

  IjbSet read() {
    read_images();
    set_.has_pairs = fs::exists(list("_template_pair_label.txt"));
    if (set_.has_pairs) read_pairs();
    if (fs::exists(list("_1N_probe_mixed.csv"))) {
      read_subjects(list("_1N_probe_mixed.csv"), set_.probes);
      const char letter = fs::exists(list("_1N_gallery_S1.csv")) ? 'S' : 'G';
      for (const int half : {1, 2}) {
        const Path path = list(fmt::format("_1N_gallery_{}{}.csv", letter, half));
        read_subjects(path, set_.gallery);
        read_subjects(path, set_.galleries.at(half - 1));
      }
    } else if (!set_.has_pairs) {
      throw InputError("there is nothing to score: neither {} nor {} exists. Copy the whole meta folder.",
                       list("_template_pair_label.txt").string(), list("_1N_probe_mixed.csv").string());
    }
    return std::move(set_);
  }

 private:
  Path list(std::string_view ending) const { return meta_ / (set_.name + std::string(ending)); }

  void read_images() {
    List faces(list(kLandmarkList), "a name, five landmarks' x and y, and a detector score");
    List media(list("_face_tid_mid.txt"), "a name, a template and a media");
    std::vector<IjbImage> all;
    std::vector<std::pair<int32_t, int64_t>> media_of;
    std::map<std::pair<int32_t, int64_t>, int32_t> media_sizes;
    for (bool more = true; more;) {
      more = faces.next(11, /*is_named=*/true);
      if (media.next(2, /*is_named=*/true) != more) {
        (more ? faces : media)
            .refuse("the set's other list of images ends before this row. They go by row: copy both again.");
      }
      if (!more) break;
      if (Path(normal_name(faces.name())).stem() != Path(normal_name(media.name())).stem()) {
        media.refuse(fmt::format(
            "this row is of {}, and the same row of {} is of {}. The two lists go by row: put them in one order.",
            media.name(), list(kLandmarkList).string(), faces.name()));
      }
      const int32_t row = rows_.emplace(media.id(0), static_cast<int32_t>(rows_.size())).first->second;
      IjbImage& image = all.emplace_back(IjbImage{faces.name(), {}, static_cast<float>(faces.number(10)), row, 0});
      for (size_t i = 0; i < image.landmarks.size(); ++i) image.landmarks[i] = static_cast<float>(faces.number(i));
      ++media_sizes[media_of.emplace_back(row, media.id(1))];
    }
    warn_of_misfits(all);
    set_.all_images = std::ssize(all);
    set_.templates = std::ssize(rows_);
    const Range mine = Partition(set_.all_images, ranks_.size())[ranks_.rank()];
    for (int64_t i = mine.begin; i < mine.end; ++i) {
      if (!has_named_image(set_.crops, all[i].name)) {
        throw InputError("{}, row {} of {}, is not in {}. Unpack the set again.", all[i].name, i + 1,
                         list(kLandmarkList).string(), set_.crops.string());
      }
      all[i].images_of_media = media_sizes[media_of[i]];
      set_.images.push_back(std::move(all[i]));
      beat();
    }
  }

  void warn_of_misfits(const std::vector<IjbImage>& images) const {
    const int64_t misfits = std::ranges::count_if(
        images, [](const IjbImage& image) { return fit_to_template(image.landmarks).misfit > kMostMisfit; });
    if (2 * misfits <= std::ssize(images)) return;
    log_warning(
        "in {} of the {} rows of {}, the landmarks do not make a face. A row must have x and y of the eyes, the nose "
        "and the mouth's corners, with the image's left first.",
        misfits, images.size(), list(kLandmarkList).string());
  }

  int32_t template_row(const List& rows, size_t column) const {
    const auto found = rows_.find(rows.id(column));
    if (found == rows_.end()) {
      rows.refuse(fmt::format("template {} has no image in {}. Use the lists of one set.", rows.id(column),
                              list("_face_tid_mid.txt").string()));
    }
    return found->second;
  }

  void read_pairs() {
    List pairs(list("_template_pair_label.txt"), "two templates, and 1 for one person or 0 for two");
    pairs.keep_share(3, ranks_);
    while (pairs.next(3, /*is_named=*/false)) {
      if (pairs.number(2) != 0 && pairs.number(2) != 1) {
        pairs.refuse("the label must be 1 for one person, or 0 for two.");
      }
      std::vector<int32_t>& kind = pairs.number(2) == 1 ? set_.genuine_pairs : set_.impostor_pairs;
      for (const size_t column : {0, 1}) kind.push_back(template_row(pairs, column));
    }
  }

  /// Adds the file's templates to `side`. The file has a row for each image, so a template occurs many times.
  void read_subjects(const Path& path, IjbSubjects& side) const {
    std::map<int32_t, int64_t> seen;
    for (size_t i = 0; i < side.subjects.size(); ++i) seen[side.template_rows[i]] = side.subjects[i];
    List rows(path, "a template and its subject first");
    while (rows.next(2, /*is_named=*/false)) {
      if (rows.id(1) < 0) rows.refuse("a subject's number must not be negative.");
      const auto [entry, is_new] = seen.emplace(template_row(rows, 0), rows.id(1));
      if (entry->second != rows.id(1)) rows.refuse(fmt::format("template {} has two subjects. Keep one.", rows.id(0)));
      if (!is_new) continue;
      side.template_rows.push_back(entry->first);
      side.subjects.push_back(entry->second);
    }
  }

  Path meta_;
  const Communicator& ranks_;
  IjbSet set_;
  std::unordered_map<int64_t, int32_t> rows_;  ///< each template's row, by its id
};

}  // namespace

IjbSet read_ijb_set(const Path& root, const Communicator& ranks) {
  IjbSet set;
  ranks.agree([&] { set = SetReader(root, ranks).read(); });
  return set;
}

}  // namespace throng
