#include "formats/tables/text_pairs.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/archives/names.hpp"
#include "formats/images/image.hpp"
#include "formats/tables/columns.hpp"
#include "formats/tables/table.hpp"

namespace throng {
namespace {

using Fields = std::vector<std::string>;

constexpr const char* kWhat = "the pair list";
constexpr std::string_view kCfpAdvice = "For CFP, name the folder Protocol/Split/FP or Protocol/Split/FF.";

/// Adds pairs to a list, and each image once.
class PairCollector {
 public:
  struct Mention {
    std::string name;
    int64_t line;
  };

  void add(const Mention& first, const Mention& second, bool same) {
    list.pairs.push_back({number_of(first), number_of(second)});
    list.same.push_back(same);
  }

  PairList list;

 private:
  int64_t number_of(const Mention& image) {
    const auto [known, is_new] = numbers_.emplace(image.name, std::ssize(list.names));
    if (is_new) {
      list.names.push_back(image.name);
      list.lines.push_back(image.line);
    }
    return known->second;
  }

  std::map<std::string, int64_t> numbers_;
};

std::optional<std::string> lfw_image(const std::string& person, const std::string& field) {
  const std::optional<int64_t> number = parse_integer(field);
  if (!number || *number < 0) return std::nullopt;
  return fmt::format("{0}/{0}_{1:04}.jpg", person, *number);
}

std::optional<bool> parse_flag(const std::string& field) {
  const std::string word = lower_case(field);
  if (parse_integer(word) == 1 || std::ranges::count(Fields{"true", "yes", "same", "match", "genuine"}, word) > 0) {
    return true;
  }
  const bool is_no = parse_integer(word) == 0 || parse_integer(word) == -1 ||
                     std::ranges::count(Fields{"false", "no", "diff", "different", "mismatch", "impostor"}, word) > 0;
  return is_no ? std::optional(false) : std::nullopt;
}

bool is_named_like_flag(const std::string& name) {
  return std::ranges::count(Fields{"same", "issame", "is_same", "match", "is_match", "label"}, lower_case(name)) > 0;
}

/// The numbers of a `folds pairs` or `pairs` line, and none for any other row.
std::vector<int64_t> parse_counts(const std::vector<std::string>& fields) {
  std::vector<int64_t> counts;
  for (const std::string& field : fields) {
    const std::optional<int64_t> count = parse_integer(field);
    if (fields.size() > 2 || !count || *count < 0 || *count > INT32_MAX) return {};
    counts.push_back(*count);
  }
  return counts;
}

/// A row of column names, or a title: it names no image, by number or by file.
bool is_heading(const std::vector<std::string>& fields) {
  return fields[0].starts_with('#') || std::ranges::none_of(fields, [](const std::string& field) {
           return parse_number(field).has_value() || named_like_image(field);
         });
}

/// Spreads matches and mismatches evenly over a list whose `leading` pairs are one kind. Each keeps its order.
void interleave(PairList& list, int64_t leading) {
  const int64_t trailing = std::ssize(list.pairs) - leading;
  const auto place = [&](int64_t pair) { return pair < leading ? pair * trailing : (pair - leading) * leading; };
  std::vector<int64_t> order(list.pairs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, place);
  const auto pairs = list.pairs;
  const std::vector<bool> same = list.same;
  for (size_t i = 0; i < order.size(); ++i) {
    list.pairs[i] = pairs[order[i]];
    list.same[i] = same[order[i]];
  }
}

/// Whether the first row names no image and the second does, which makes the first a header whatever its words.
bool starts_with_header(const Path& path) {
  TableReader table(path, kWhat);
  const auto names_image = [&] { return std::ranges::any_of(table.fields(), named_like_image); };
  return table.next() && table.fields().size() > 2 && !names_image() && table.next() && names_image();
}

class TextReader {
 public:
  TextReader(const Path& path, const std::string& columns)
      : path_(path), table_(path, kWhat), is_stated_(!columns.empty()) {
    if (is_stated_) columns_.emplace(columns, Fields{"first", "second", "same|different"}, "--columns");
  }

  PairList read() && {
    PairList& list = pairs_.list;
    if (starts_with_header(path_) && table_.next()) header_ = table_.fields();
    while (table_.next()) {
      const Fields& fields = table_.fields();
      if (fields[0].starts_with('#') || take_row(fields)) continue;
      const bool is_at_top = list.pairs.empty() && !half_;
      if (is_at_top && counts_.empty()) {
        counts_ = parse_counts(fields);
        if (!counts_.empty()) continue;
      }
      if (is_at_top && is_heading(fields)) continue;
      if (is_stated_) {
        table_.refuse(fmt::format("the row does not fit --columns {}. Check both.", columns_->describe()));
      }
      table_.refuse(
          fmt::format("this is not a pair. Write `name i j`, `name i name j` or `image image 1|0`, or describe the "
                      "rows with --columns. {}",
                      parse_counts(fields).size() == 2 ? kCfpAdvice : ""));
    }
    if (half_) table_.refuse("the last image has no partner. Restore the list, which has two lines a pair.");
    check_count();
    if (list.pairs.empty()) return std::move(list);
    if (columns_ && !is_stated_) refuse_inverted_flags();
    const auto change = std::find(list.same.begin(), list.same.end(), !list.same[0]);
    if (change != list.same.end() && std::find(change, list.same.end(), list.same[0]) == list.same.end()) {
      list.reading += ". It has no folds, so its matches and mismatches are dealt evenly to ten";
      interleave(list, change - list.same.begin());
    }
    return std::move(list);
  }

 private:
  bool take_row(const Fields& fields) {
    const int64_t images = std::ranges::count_if(fields, named_like_image);
    if (is_stated_ || (images == 2 && !half_)) return take_images_and_flag(fields);
    if (images == 1) return take_half(fields);
    return !half_ && take_lfw_row(fields);
  }

  bool take_lfw_row(const Fields& fields) {
    if (fields.size() != 3 && fields.size() != 4) return false;
    const std::string& other = fields[fields.size() == 3 ? 0 : 2];
    const std::optional<std::string> first = lfw_image(fields[0], fields[1]);
    const std::optional<std::string> second = lfw_image(other, fields.back());
    if (!first || !second) return false;
    pairs_.add({*first, table_.line()}, {*second, table_.line()}, other == fields[0]);
    pairs_.list.reading = "LFW's rows of names and numbers";
    return true;
  }

  bool take_images_and_flag(const Fields& fields) {
    const std::optional<Columns> columns = columns_ ? columns_ : infer_columns(fields);
    if (!columns || fields.size() != columns->size()) return false;
    const bool marks_matches = columns->has("same");
    const std::optional<bool> flag = parse_flag(fields[columns->at(marks_matches ? "same" : "different")]);
    if (!flag) return false;
    pairs_.add({fields[columns->at("first")], table_.line()}, {fields[columns->at("second")], table_.line()},
               *flag == marks_matches);
    if (pairs_.list.pairs.size() == 1 || !columns_) pairs_.list.reading = "the columns " + columns->describe();
    columns_ = columns;
    return true;
  }

  /// Two images and a flag, in any order. A row's number may come first, as pandas writes it. With any more columns,
  /// only a header can show which is the flag.
  std::optional<Columns> infer_columns(const Fields& fields) const {
    const bool is_numbered = fields.size() == 4 && parse_integer(fields[0]) && named_like_image(fields[1]);
    const bool goes_by_header = fields.size() > 3 && std::ranges::count_if(header_, is_named_like_flag) == 1;
    if (fields.size() != 3 && !is_numbered && !goes_by_header) return std::nullopt;
    Columns columns(fields.size());
    for (size_t column = 0; column < fields.size(); ++column) {
      if (named_like_image(fields[column])) {
        columns.assign(column, columns.has("first") ? "second" : "first");
      } else if (goes_by_header ? column < header_.size() && is_named_like_flag(header_[column])
                                : column > 0 || !is_numbered) {
        columns.assign(column, "same");
      }
    }
    return columns.has("same") ? std::optional(columns) : std::nullopt;
  }

  /// CALFW and CPLFW have an image and a number on each of two lines. The number is 0 for a mismatch.
  bool take_half(const Fields& fields) {
    const size_t last = fields.size() - 1;
    const std::optional<int64_t> number = parse_integer(fields[last]);
    if (!number || *number < 0 || last == 0 || !named_like_image(fields[last - 1]) ||
        (last > 1 && !table_.split_at_spaces()))
      return false;
    PairCollector::Mention image{table_.joined(0, last), table_.line()};
    if (!half_) {
      half_.emplace(std::move(image), *number);
      return true;
    }
    if ((half_->second != 0) != (*number != 0)) {
      table_.refuse(
          "of this line and the one before, one marks a match and the other a mismatch. Two lines make a pair here: "
          "restore the one that is missing.");
    }
    pairs_.add(half_->first, image, *number != 0);
    pairs_.list.reading = "two lines a pair, with 0 for a mismatch";
    half_.reset();
    return true;
  }

  /// LFW's first line counts the matches alone, and other lists count all pairs.
  void check_count() const {
    const int64_t pairs = std::ssize(pairs_.list.pairs);
    const int64_t stated = std::accumulate(counts_.begin(), counts_.end(), int64_t{1}, std::multiplies<>());
    if (counts_.empty() || pairs == 2 * stated || pairs == stated) return;
    throw InputError(
        "the pair list {} has {} pairs, but its first line promises {}. Restore the list, or correct or remove that "
        "line.",
        path_.string(), pairs, 2 * stated);
  }

  /// Whether the flag is set for just those pairs whose images lie in different folders.
  bool folders_contradict_flags() const {
    const PairList& list = pairs_.list;
    for (size_t pair = 0; pair < list.pairs.size(); ++pair) {
      const auto folder = [&](int side) {
        return std::string(folder_part(normal_name(list.names[list.pairs[pair][side]])));
      };
      if ((folder(0) == folder(1)) == list.same[pair]) return false;
    }
    return std::ranges::count(list.same, true) % std::ssize(list.same) != 0;
  }

  /// Some lists have 0 for a match, as contrastive losses do.
  void refuse_inverted_flags() const {
    const size_t flag = columns_->at("same");
    const std::string title = flag < header_.size() ? lower_case(header_[flag]) : "";
    const bool is_named_so = title.find("diff") != std::string::npos && title.find("same") == std::string::npos;
    if (!is_named_so && !folders_contradict_flags()) return;
    Columns inverted = *columns_;
    inverted.assign(flag, "different");
    throw InputError(
        "in the pair list {}, the flag seems by {} to mark mismatches. If it does, pass --columns {}, and if it marks "
        "matches, --columns {}.",
        path_.string(), is_named_so ? "its name" : "the images' folders", inverted.describe(), columns_->describe());
  }

  Path path_;
  TableReader table_;
  bool is_stated_;
  Fields header_;
  std::optional<Columns> columns_;                                  ///< of rows that have two images and a flag
  std::vector<int64_t> counts_;                                     ///< of the first line
  std::optional<std::pair<PairCollector::Mention, int64_t>> half_;  ///< the first of a pair's two lines
  PairCollector pairs_;
};

/// CFP's list of images, whose rows are a number and a path. The names are relative to Data/Images.
std::map<int64_t, PairCollector::Mention> read_cfp_images(const Path& path) {
  constexpr std::string_view kImages = "Images/";
  std::map<int64_t, PairCollector::Mention> images;
  for (TableReader table(path, "CFP's list of images"); table.next();) {
    const std::optional<int64_t> number = parse_integer(table.fields()[0]);
    const std::string name = normal_name(table.joined(1, table.fields().size()));
    const size_t folder = name.find(kImages);
    if (!number || folder == std::string::npos) table.refuse("a row must be a number and a path under Data/Images.");
    images[*number] = {name.substr(folder + kImages.size()), table.line()};
  }
  return images;
}

}  // namespace

PairList read_text_pairs(const Path& path, const std::string& columns) { return TextReader(path, columns).read(); }

PairList read_cfp_pairs(const Path& folder) {
  constexpr int kFolds = 10;
  const Path split = Path(real_path(folder)).parent_path();
  const std::string kinds = split.filename().string();  // frontal or profile, for each side
  if (kinds != "FF" && kinds != "FP") {
    throw InputError("the pair list {} is a folder. Name a file. {}", folder.string(), kCfpAdvice);
  }
  const Path protocol = split.parent_path().parent_path();
  const auto images_of = [&](char kind) { return read_cfp_images(protocol / fmt::format("Pair_list_{}.txt", kind)); };
  const std::array sides{images_of(kinds[0]), images_of(kinds[1])};
  PairCollector pairs;
  std::vector<size_t> fold_ends;
  for (int fold = 1; fold <= kFolds; ++fold) {
    for (const bool same : {true, false}) {
      for (TableReader table(split / fmt::format("{:02}", fold) / (same ? "same.txt" : "diff.txt"), kWhat);
           table.next();) {
        const std::vector<int64_t> numbers = parse_counts(table.fields());
        if (numbers.size() != 2 || !sides[0].contains(numbers[0]) || !sides[1].contains(numbers[1])) {
          table.refuse("a row must be two numbers from the Pair_list files. Unpack the set again.");
        }
        pairs.add(sides[0].at(numbers[0]), sides[1].at(numbers[1]), same);
      }
    }
    fold_ends.push_back(pairs.list.pairs.size());
    if (fold_ends.back() != fold * fold_ends.front()) {
      throw InputError("fold {} of {} is not as long as the first. Unpack the set again.", fold, folder.string());
    }
  }
  pairs.list.images_folder = protocol.parent_path() / "Data" / "Images";
  pairs.list.reading = fmt::format("CFP's ten {} folds", kinds);
  return std::move(pairs.list);
}

}  // namespace throng
