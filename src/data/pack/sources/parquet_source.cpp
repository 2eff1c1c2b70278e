// Reads a Parquet file with a column of encoded images, as Hugging Face and img2dataset write them.
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/pack/sources/caption_table.hpp"
#include "formats/archives/names.hpp"
#include "formats/tables/columns.hpp"
#include "formats/tables/parquet.hpp"
#include "formats/tables/table.hpp"

namespace throng::pack {
namespace {

using Kind = ParquetFile::Column::Kind;

constexpr int kAbsent = -1;

class ParquetReader {
 public:
  ParquetReader(const Source& source, const ReadRequest& request)
      : source_(source), request_(request), file_(open_parquet(source.location)), columns_(file_->columns()) {
    for (const ParquetFile::Column& column : columns_) names_.push_back(column.name);
    if (request.labels.uses_file()) {
      throw InputError("{} is a Parquet file, and has no label files. Name its label's column with --label-column.",
                       source.shown);
    }
    if (!request.lists.columns.empty()) take_stated_columns();
    if (request.captions.wanted && caption_ == kAbsent) find_caption();
    if (image_ == kAbsent) find_image();
    if (label_ == kAbsent && !request.labels.uses_name()) find_label();
    const std::string& image = names_[image_];
    for (const std::string& name :
         {image.substr(0, image.rfind('.') + 1) + "path", std::string("file_name"), std::string("key")}) {
      if (name_ == kAbsent) name_ = find(name, Kind::kText);
    }
    status_ = find("error_message", Kind::kText) != kAbsent || find("url", Kind::kText) != kAbsent
                  ? find("status", Kind::kText)
                  : kAbsent;
    if (label_ != kAbsent) read_class_names();
    request.say(
        fmt::format("the image is the column \"{}\"{}{}{}{}", image,
                    caption_ == kAbsent ? "" : fmt::format(" and its caption the column \"{}\"", names_[caption_]),
                    label_ == kAbsent ? "" : fmt::format(", and a class is the column \"{}\"", names_[label_]),
                    class_names_.empty() ? "" : ", under Hugging Face's class names",
                    status_ == kAbsent ? "" : "; downloads that failed are passed over"));
  }

  /// A piece is a row group.
  void read(const Sink& sink) const {
    const std::vector<int64_t> group_rows = file_->group_rows();
    int64_t first_row = 0;
    for (int group = 0; group < std::ssize(group_rows); first_row += group_rows[group++]) {
      if (!request_.takes(group)) continue;
      const auto values_of = [&](int column) {
        return column != kAbsent ? file_->read(group, column) : [] { return std::optional<std::string>(""); };
      };
      const ParquetFile::Values images = values_of(request_.names_only ? kAbsent : image_);
      const ParquetFile::Values labels = values_of(label_);
      const ParquetFile::Values captions = values_of(caption_);
      const ParquetFile::Values names = values_of(name_);
      const ParquetFile::Values statuses = values_of(status_);
      for (int64_t row = first_row; row < first_row + group_rows[group]; ++row) {
        RawSample sample = make_sample(row, names().value_or(""), labels(), images());
        if (caption_ != kAbsent) add_caption(captions(), sample);
        if (statuses() != "success" && status_ != kAbsent) continue;
        sample.piece = group;
        sample.progress = static_cast<double>(group) / static_cast<double>(group_rows.size());
        sink(std::move(sample));
      }
    }
  }

 private:
  int find(const std::string& name, Kind kind) const {
    const auto found = std::ranges::find(names_, name);
    return found != names_.end() && columns_[found - names_.begin()].kind == kind
               ? static_cast<int>(found - names_.begin())
               : kAbsent;
  }

  [[noreturn]] void refuse(std::string_view problem) const {
    throw InputError("the Parquet file {} has the columns {}. {}", source_.shown, fmt::join(names_, ", "), problem);
  }

  void take_stated_columns() {
    std::vector<std::string> roles{"image"};
    if (request_.captions.wanted) roles.emplace_back("caption");
    if (!request_.captions.wanted || names_label_column(request_.lists)) roles.emplace_back("label");
    const Columns stated(request_.lists.columns, roles, "--columns");
    if (stated.size() != columns_.size()) refuse("Give --columns a word for each.");
    image_ = static_cast<int>(stated.at("image"));
    if (stated.has("label")) label_ = static_cast<int>(stated.at("label"));
    if (stated.has("caption")) caption_ = static_cast<int>(stated.at("caption"));
    const auto is_several = [this](int column) { return column != kAbsent && columns_[column].kind == Kind::kOther; };
    if (columns_[image_].kind != Kind::kBytes || is_several(label_) || is_several(caption_)) {
      refuse("Check --columns: an image must be bytes, and a label or a caption one value.");
    }
  }

  void find_image() {
    const std::string& wanted = request_.captions.image_column;
    std::vector<int> found;
    for (int column = 0; column < std::ssize(columns_); ++column) {
      const bool is_meant = wanted.empty() || names_[column] == wanted + ".bytes" ||
                            std::ranges::count(columns_called(wanted, names_, names_.size()), column) > 0;
      if (is_meant && columns_[column].kind == Kind::kBytes && column != caption_) found.push_back(column);
    }
    if (found.empty() && !wanted.empty()) refuse("Give --image-column one of them that holds images.");
    if (found.empty() && find("url", Kind::kText) != kAbsent) {
      refuse(
          "None holds images. If it is img2dataset's record of downloads, give the shards beside it, or their folder.");
    }
    if (found.empty()) refuse("None holds images. If it lists their paths, save it as CSV.");
    image_ = found.size() > 1 ? find("image.bytes", Kind::kBytes) : found[0];
    if (image_ != kAbsent) return;
    refuse(request_.captions.wanted
               ? "Several may hold the images. Name one with --image-column."
               : "Several may hold the images. Describe them all with --columns, as in image,-,label.");
  }

  void find_caption() {
    const std::string& wanted = request_.captions.column;
    std::vector<std::string> names = names_;
    // A list's values are a column such as "caption.list.element".
    for (std::string& name : names) name.resize(std::min(name.size(), name.find(".list.")));
    const std::vector<size_t> found =
        wanted.empty() ? named_like_captions(names) : columns_called(wanted, names, names.size());
    if (found.size() != 1) {
      refuse(wanted.empty() ? "It is unclear which holds the captions. Name it with --caption-column, or if none does, "
                              "leave out --captions."
                            : "Give --caption-column one of them, by name or number.");
    }
    if (columns_[found[0]].kind == Kind::kOther) {
      refuse(fmt::format("\"{}\" does not hold one text a row. For several captions, write a row for each.",
                         names[found[0]]));
    }
    caption_ = static_cast<int>(found[0]);
  }

  static void add_caption(const std::optional<std::string>& text, RawSample& sample) {
    try {
      if (sample.problem.empty()) sample.caption = checked_caption(text);
    } catch (const InputError& reason) {
      sample.problem = reason.what();
    }
  }

  void find_label() {
    const std::string& wanted = request_.lists.label_column;
    std::vector<size_t> found = wanted.empty() ? named_like_labels(names_) : std::vector<size_t>();
    for (size_t i = 0; i < names_.size() && !wanted.empty(); ++i) {
      if (lower_case(names_[i]) == lower_case(wanted) || std::to_string(i + 1) == wanted) found.push_back(i);
    }
    if (found.size() != 1 || columns_[found[0]].kind == Kind::kOther || static_cast<int>(found[0]) == image_) {
      refuse(wanted.empty() ? "It is unclear which is the label. Name it with --label-column."
                            : "Give --label-column one of them that has a number or a text in each row.");
    }
    label_ = static_cast<int>(found[0]);
  }

  /// Hugging Face stores a ClassLabel as a number, and its names in the file's metadata.
  void read_class_names() {
    const nlohmann::json metadata =
        nlohmann::json::parse(file_->metadata("huggingface"), nullptr, /*allow_exceptions=*/false);
    const auto place = nlohmann::json::json_pointer("/info/features") / names_[label_] / "names";
    if (!metadata.is_object() || !metadata.contains(place) || !metadata[place].is_array()) return;
    for (const nlohmann::json& name : metadata[place]) {
      class_names_.push_back(name.is_string() ? normal_label(name.get<std::string>()) : "");
    }
    // ImageNet has two classes that are called "crane".
    std::vector<std::string> sorted = class_names_;
    std::ranges::sort(sorted);
    if (std::ranges::adjacent_find(sorted) == sorted.end()) return;
    for (size_t i = 0; i < class_names_.size(); ++i) class_names_[i] = fmt::format("{} {}", i, class_names_[i]);
  }

  RawSample make_sample(int64_t row, const std::string& name, const std::optional<std::string>& label,
                        std::optional<std::string> image) const {
    RawSample sample{.name = name.empty() ? fmt::format("row {}", row + 1) : normal_name(name),
                     .salt = static_cast<uint64_t>(row)};
    if (!image) sample.problem = "the row holds no image";
    sample.bytes = std::move(image).value_or("");
    if (label_ == kAbsent) return sample;
    sample.label = label == "nan" ? "" : normal_label(trim(label.value_or("")));
    if (!class_names_.empty()) {
      const int64_t number = parse_integer(sample.label).value_or(-1);
      sample.label = Range{0, std::ssize(class_names_)}.contains(number) ? class_names_[number] : "";
    }
    if (sample.label.empty()) sample.problem = "the row has no label";
    return sample;
  }

  const Source& source_;
  const ReadRequest& request_;
  std::unique_ptr<ParquetFile> file_;
  std::vector<ParquetFile::Column> columns_;
  std::vector<std::string> names_;  ///< [columns]
  int image_ = kAbsent;             ///< these five are columns
  int label_ = kAbsent;
  int caption_ = kAbsent;
  int name_ = kAbsent;
  int status_ = kAbsent;  ///< img2dataset's, which keeps a row for each download that failed
  std::vector<std::string> class_names_;
};

}  // namespace

void read_parquet(const Source& source, const ReadRequest& request, const Sink& sink) {
  try {
    ParquetReader(source, request).read(sink);
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    throw InputError("the Parquet file {} cannot be read: {} Download or copy it again.", source.shown, error.what());
  }
}

}  // namespace throng::pack
