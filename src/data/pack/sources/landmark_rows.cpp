#include "data/pack/sources/landmark_rows.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>
#include <utility>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "formats/archives/names.hpp"

namespace throng::pack {
namespace {

using Cells = std::vector<std::string>;
using Numbers = std::vector<std::optional<double>>;  ///< [columns] of one row
using Places = std::array<size_t, 10>;               ///< the columns of x1, y1, ... x5, y5
using Order = std::array<size_t, 5>;                 ///< the stored place of each of the five points

constexpr const char* kWhat = "the landmarks file";
constexpr size_t kRowsJudged = 200;
/// Wider tables have more points than five, and too many readings to try.
constexpr size_t kMostColumnsInferred = 40;
/// A name, the ten coordinates and a score.
constexpr size_t kPlainColumns = 12;
constexpr double kMostRotation = 45;
/// A reading other than the usual one is taken only if it fits as frontal faces do.
constexpr double kCloseMisfit = 10;

/// The standard order; with the subject's own left first; and going round the face.
constexpr auto kUsualOrders = std::to_array<Order>({{0, 1, 2, 3, 4}, {1, 0, 2, 4, 3}, {0, 1, 2, 4, 3}});
enum class Arrangement { kXThenY, kAllXFirst, kYThenX, kAllYFirst };

bool has_y_first(Arrangement arrangement) {
  return arrangement == Arrangement::kYThenX || arrangement == Arrangement::kAllYFirst;
}

std::string role_of(size_t coordinate) {
  return fmt::format("{}{}", coordinate % 2 == 0 ? 'x' : 'y', coordinate / 2 + 1);
}

/// A row's fields, with a name that spaces have split put together again.
Cells cells_of(const TableReader& table, size_t name_column) {
  Cells cells = table.fields();
  if (!table.split_at_spaces() || name_column >= cells.size()) return cells;
  const auto name = cells.begin() + static_cast<ptrdiff_t>(name_column);
  auto end = std::find_if(name, cells.end(), named_like_image);
  end = end != cells.end() ? end + 1 : std::find_if(name + 1, cells.end(), parse_number);
  *name = table.joined(name_column, end - cells.begin());
  cells.erase(name + 1, end);
  return cells;
}

Numbers numbers_of(const Cells& cells) {
  Numbers numbers(cells.size());
  std::ranges::transform(cells, numbers.begin(), parse_number);
  return numbers;
}

/// A detector that found none leaves the coordinates empty or NaN. A row number, an id and a label may remain.
bool has_no_face(const Numbers& row) {
  return std::ranges::count_if(row, [](const std::optional<double>& number) { return number.has_value(); }) < 4;
}

[[noreturn]] void refuse_empty(const Path& path) {
  throw InputError("{} {} has no row of a name and ten numbers. Check the path.", kWhat, path.string());
}

/// Calls visit(table) for the rows after any title and header, until it returns false.
template <class Visit>
void for_each_row(const Path& path, Visit visit) {
  bool begun = false;
  for (TableReader table(path, kWhat); table.next(); beat()) {
    const Cells& fields = table.fields();
    const int64_t numbers =
        std::ranges::count_if(fields, [](const std::string& field) { return parse_number(field).has_value(); });
    begun = begun || numbers >= 4 || (named_like_image(fields[0]) && numbers > 0);
    if (begun && !visit(table)) return;
  }
  if (!begun) refuse_empty(path);
}

/// The first column, unless numbers come before an image's name.
size_t find_name_column(const Path& path) {
  size_t column = SIZE_MAX;
  size_t rows = 0;
  for_each_row(path, [&](const TableReader& table) {
    const Cells& fields = table.fields();
    const auto image = std::ranges::find_if(fields, named_like_image);
    const auto name = table.split_at_spaces() ? std::find_if_not(fields.begin(), image, parse_number) : image;
    column = std::min<size_t>(column, image != fields.end() ? name - fields.begin() : 0);
    return ++rows < kRowsJudged;
  });
  return column;
}

std::optional<Landmarks> landmarks_at(const Numbers& row, const Places& places) {
  Landmarks landmarks{};
  for (size_t i = 0; i < places.size(); ++i) {
    if (places[i] >= row.size() || !row[places[i]]) return std::nullopt;
    landmarks[i] = static_cast<float>(*row[places[i]]);
  }
  return landmarks;
}

Places places_in(const Columns& columns) {
  Places places{};
  for (size_t i = 0; i < places.size(); ++i) places[i] = columns.at(role_of(i));
  return places;
}

Places places_from(size_t first, Arrangement arrangement, const Order& order) {
  Places places{};
  for (size_t i = 0; i < places.size(); ++i) {
    const size_t point = order[i / 2];
    const size_t axis = has_y_first(arrangement) ? 1 - i % 2 : i % 2;
    const bool is_by_axis = arrangement == Arrangement::kAllXFirst || arrangement == Arrangement::kAllYFirst;
    places[i] = first + (is_by_axis ? 5 * axis + point : 2 * point + axis);
  }
  return places;
}

/// One way to take five points from each row, with the medians of how they fit.
struct Reading {
  Places places{};
  TemplateFit fit{INFINITY, 0};

  bool is_upright() const { return fit.rotation <= kMostRotation; }
  bool clearly_beats(const Reading& other) const { return fit.misfit + 1 < 0.7 * other.fit.misfit; }
};

/// Compares the readings of a file's leading rows.
class Judge {
 public:
  Judge(const Path& path, size_t name_column) : path_(path), name_column_(name_column) {
    for_each_row(path, [&](const TableReader& table) {
      Numbers row = numbers_of(cells_of(table, name_column));
      if (has_no_face(row)) return true;
      if (name_column < row.size()) {
        has_numbers_for_names_ = has_numbers_for_names_ && row[name_column].has_value();
        row[name_column].reset();
      }
      width_ = std::max(width_, row.size());
      rows_.push_back(std::move(row));
      return rows_.size() < kRowsJudged;
    });
    if (rows_.empty()) refuse_empty(path);
    for (size_t first = 0; first + 10 <= width_ && width_ <= kMostColumnsInferred; ++first) try_orders(first);
    for (auto* readings : {&usual_, &all_}) {
      std::ranges::stable_sort(*readings, {}, [](const Reading& one) { return one.fit.misfit; });
    }
  }

  Reading measure(const Places& places) const {
    std::vector<double> misfits;
    std::vector<double> rotations;
    for (const Numbers& row : rows_) {
      const std::optional<Landmarks> landmarks = landmarks_at(row, places);
      const TemplateFit fit = landmarks ? fit_to_template(*landmarks) : TemplateFit{INFINITY, 0};
      misfits.push_back(fit.misfit);
      rotations.push_back(fit.rotation);
    }
    const auto median = [](std::vector<double>& values) {
      std::ranges::sort(values);
      return values[(values.size() - 1) / 2];
    };
    return {places, {median(misfits), median(rotations)}};
  }

  /// Ten numbers after the name, and perhaps a score, are by far the most common, so they need only not be beaten.
  Reading infer() const {
    const Reading plain = measure(places_from(name_column_ + 1, Arrangement::kXThenY, kUsualOrders[0]));
    if (width_ > kMostColumnsInferred) {
      throw InputError(
          "{} {} has {} columns, and so more points than five. Keep the eyes, the nose and the mouth's corners, or "
          "pick them with --landmark-columns.",
          kWhat, path_.string(), width_);
    }
    const double most_misfit = width_ <= name_column_ + kPlainColumns ? kMostMisfit : kCloseMisfit;
    if (plain.is_upright() && plain.fit.misfit <= most_misfit && !is_beaten(plain)) return plain;
    if (usual_.empty() && all_.empty()) {
      throw InputError(
          "{} {} has {} columns, among which no ten numbers in a row make an upright face. Give a name, then x and y "
          "of five landmarks, or describe the columns with --landmark-columns.",
          kWhat, path_.string(), width_);
    }
    const bool stands_out = !usual_.empty() && (usual_.size() == 1 || usual_[0].clearly_beats(usual_[1]));
    if (stands_out && usual_[0].fit.misfit <= kCloseMisfit && !is_beaten(usual_[0])) return usual_[0];
    const Reading& rival = std::isfinite(plain.fit.misfit) && plain.places != all_[0].places
                               ? plain
                               : all_[std::min<size_t>(1, all_.size() - 1)];
    throw InputError(
        "it is unclear which numbers in {} {} are the five landmarks. {}; {}. State them with --landmark-columns.",
        kWhat, path_.string(), describe(all_[0]), describe(rival));
  }

  void check_stated(const Reading& stated) const {
    if (stated.fit.misfit <= kMostMisfit && !(stated.fit.misfit > kCloseMisfit && is_beaten(stated))) return;
    throw InputError("--landmark-columns makes no faces of {} {}: {}{}. Check the columns.", kWhat, path_.string(),
                     describe(stated), all_.empty() ? "" : "; " + describe(all_[0]));
  }

  /// Where the names are numbers, they may be row numbers, with the images' ids in a column before the points.
  void refuse_rival_names(const Places& places) const {
    for (size_t column = name_column_ + 1; column < std::ranges::min(places) && has_numbers_for_names_; ++column) {
      std::set<std::optional<double>> values;
      for (const Numbers& row : rows_) values.insert(column < row.size() ? row[column] : std::nullopt);
      const bool is_text = values.size() == 1 && !*values.begin();
      if (values.size() < rows_.size() && !is_text) continue;
      Columns rival = columns_of(places);
      rival.assign(name_column_, std::string(Columns::kUnused));
      rival.assign(column, "name");
      throw InputError("it is unclear which column of {} {} names the images. Pass --landmark-columns {} or {}.", kWhat,
                       path_.string(), columns_of(places).describe(), rival.describe());
    }
  }

  Columns columns_of(const Places& places) const {
    Columns columns(std::max(width_, std::ranges::max(places) + 1));
    columns.assign(name_column_, "name");
    for (size_t i = 0; i < places.size(); ++i) columns.assign(places[i], role_of(i));
    return columns;
  }

 private:
  /// Any order of the points can show that another reading is wrong, but only a usual one is taken unasked.
  void try_orders(size_t first) {
    for (const Arrangement arrangement :
         {Arrangement::kXThenY, Arrangement::kAllXFirst, Arrangement::kYThenX, Arrangement::kAllYFirst}) {
      Order order = kUsualOrders[0];
      do {
        const Reading reading = measure(places_from(first, arrangement, order));
        if (!std::isfinite(reading.fit.misfit) || !reading.is_upright()) continue;
        all_.push_back(reading);
        // With y first, the other usual orders are the standard one of a face on its side.
        const bool is_usual =
            has_y_first(arrangement) ? order == kUsualOrders[0] : std::ranges::count(kUsualOrders, order) > 0;
        if (is_usual) usual_.push_back(reading);
      } while (std::ranges::next_permutation(order).found);
    }
  }

  bool is_beaten(const Reading& reading) const { return !all_.empty() && all_[0].clearly_beats(reading); }

  std::string describe(const Reading& reading) const {
    return fmt::format("as {} they are {:.1f} pixels from a face's{}", columns_of(reading.places).describe(),
                       reading.fit.misfit,
                       reading.is_upright() ? "" : fmt::format(" and turned by {:.0f} degrees", reading.fit.rotation));
  }

  const Path& path_;
  size_t name_column_;
  std::vector<Numbers> rows_;
  size_t width_ = 0;
  bool has_numbers_for_names_ = true;
  std::vector<Reading> usual_;  ///< the upright readings in a usual order, best first
  std::vector<Reading> all_;    ///< the same in any order
};

}  // namespace

LandmarkRows::LandmarkRows(Path path, const std::string& stated) : path_(std::move(path)) {
  if (!stated.empty()) {
    Cells roles{"name"};
    for (size_t i = 0; i < Places().size(); ++i) roles.push_back(role_of(i));
    columns_ = Columns(stated, roles, "--landmark-columns");
  }
  const Judge judge(path_, stated.empty() ? find_name_column(path_) : columns_.at("name"));
  const Reading reading = stated.empty() ? judge.infer() : judge.measure(places_in(columns_));
  if (stated.empty()) {
    judge.refuse_rival_names(reading.places);
    columns_ = judge.columns_of(reading.places);
  } else {
    judge.check_stated(reading);
  }
  misfit_ = reading.fit.misfit;
}

std::string LandmarkRows::reading() const {
  return fmt::format("{} has the columns {}. Its landmarks lie {:.1f} pixels from the template's.", path_.string(),
                     columns_.describe(), misfit_);
}

void LandmarkRows::for_each(
    const std::function<void(const TableReader&, const std::string&, const Landmarks&)>& visit) const {
  const Places places = places_in(columns_);
  const size_t name_column = columns_.at("name");
  // A score may follow the points in some rows only. With more columns than that, a missing one could shift the points.
  const bool is_plain = std::ranges::max(places) == 10 && columns_.size() <= kPlainColumns;
  for_each_row(path_, [&](const TableReader& table) {
    const Cells cells = cells_of(table, name_column);
    const Numbers numbers = numbers_of(cells);
    if (has_no_face(numbers)) return true;
    const std::optional<Landmarks> landmarks = landmarks_at(numbers, places);
    const bool may_differ =
        is_plain ? cells.size() <= kPlainColumns : !table.split_at_spaces() && cells.size() < columns_.size();
    if (!landmarks || name_column >= cells.size() || (cells.size() != columns_.size() && !may_differ)) {
      table.refuse(fmt::format("the row does not have the columns {}. Give a name, then x and y of five landmarks.",
                               columns_.describe()));
    }
    visit(table, normal_name(cells[name_column]), *landmarks);
    return true;
  });
}

}  // namespace throng::pack
