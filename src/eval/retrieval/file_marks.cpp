#include "eval/retrieval/file_marks.hpp"

#include <algorithm>
#include <cmath>

#include "comm/gather.hpp"
#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/log.hpp"

namespace throng {
namespace {

constexpr int64_t kRowsMarkedAtOnce = 1 << 16;

/// The entries of an array of text or of whole numbers, as text.
std::vector<std::string> entries_as_text(const EmbeddingFile& file, const StoredArrayReader& array, Range rows) {
  const ElementKind kind = array.kind();
  if (kind == ElementKind::kText) return array.texts(rows);
  std::vector<int64_t> numbers(rows.size());
  if (kind == ElementKind::kNarrowFloat || kind == ElementKind::kWideFloat) {
    std::vector<double> stored(rows.size());
    array.read(rows, host_buffer(stored));
    for (int64_t i = 0; i < rows.size(); ++i) {
      if (!(std::abs(stored[i]) <= 0x1p53) || stored[i] != std::floor(stored[i])) {
        throw InputError("{}: the camera {} is no whole number. Store integers or text.", file.locate(rows.begin + i),
                         stored[i]);
      }
      numbers[i] = static_cast<int64_t>(stored[i]);
    }
  } else {
    array.read(rows, host_buffer(numbers));
  }
  std::vector<std::string> texts(numbers.size());
  std::ranges::transform(numbers, texts.begin(), [](int64_t number) { return std::to_string(number); });
  return texts;
}

/// Null if the rules need no cameras.
std::unique_ptr<StoredArrayReader> open_camera_source(const EmbeddingFile& file, const SearchRules& rules) {
  if (!rules.has_cameras()) return nullptr;
  std::unique_ptr<StoredArrayReader> array = file.open_beside(rules.reads_names() ? "names" : rules.cameras_array());
  if (rules.reads_names() && (!array || array->kind() != ElementKind::kText)) {
    throw InputError(
        "{} has no array \"names\" with each image's name, in which to find its camera. Write it with `throng embed "
        "--out F.h5`, or store an array \"cameras\" and pass --cameras array.",
        file.name());
  }
  if (!array) {
    throw InputError(
        "{} has no array \"{}\" with a value for each row. Name the cameras' array with --cameras "
        "array:NAME, or take them from the images' names with --cameras market or name:REGEX.",
        file.name(), rules.cameras_array());
  }
  return array;
}

RowMarks mark_rows(const EmbeddingFile& file, Range rows, const SearchRules& rules, const LabelOptions& options) {
  RowMarks marks{std::vector<int64_t>(rows.size(), kNoCamera), std::vector<RowRole>(rows.size(), RowRole::kPlain)};
  if (!file.is_labelled()) return marks;
  const std::unique_ptr<StoredArrayReader> camera_source = open_camera_source(file, rules);
  const bool by_names = file.has_text_labels() || (file.has_class_names() && options.compared_by != "numbers");
  const std::vector<std::string> class_names = by_names ? file.class_names() : std::vector<std::string>();
  for (const Range part : chunks(rows, kRowsMarkedAtOnce)) {
    const std::vector<std::string> sources =
        camera_source ? entries_as_text(file, *camera_source, part) : std::vector<std::string>(part.size());
    std::vector<int64_t> labels(part.size());
    file.read_labels(part, labels);
    for (int64_t i = 0; i < part.size(); ++i) {
      const bool is_named = Range{0, std::ssize(class_names)}.contains(labels[i]);
      try {
        rules.mark(part.begin - rows.begin + i, sources[i],
                   is_named ? class_names[labels[i]] : std::to_string(labels[i]), marks);
      } catch (const InputError& error) {
        throw InputError("{}: {}", file.locate(part.begin + i), error.what());
      }
    }
    beat();
  }
  return marks;
}

}  // namespace

RowMarks mark_files(std::span<const EmbeddingFile* const> files, const SearchRules& rules, const LabelOptions& labels,
                    const Communicator& ranks) {
  RowMarks all;
  for (const EmbeddingFile* file : files) {
    RowMarks mine;
    ranks.agree([&] { mine = mark_rows(*file, Partition(file->rows(), ranks.size())[ranks.rank()], rules, labels); });
    std::ranges::copy(gather_rows(ranks, mine.cameras), std::back_inserter(all.cameras));
    std::ranges::copy(gather_rows(ranks, mine.roles), std::back_inserter(all.roles));
  }
  return all;
}

void warn_of_unused_cameras(std::span<const EmbeddingFile* const> files, const SearchRules& rules) {
  const auto labelled = std::ranges::find_if(files, &EmbeddingFile::is_labelled);
  if (!rules.is_silent_on_cameras() || labelled == files.end()) return;
  const EmbeddingFile& file = **labelled;
  for (const char* array : {"cameras", "camids"}) {
    if (file.name_beside(array).empty()) continue;
    return log_warning(
        "{} has an array \"{}\", but no camera rule is in force. Matches from a query's own camera then count, which "
        "inflates the scores. To leave them out give --cameras array:{}, and otherwise --cameras none.",
        file.name(), file.name_beside(array), array);
  }
  if (file.has_names()) rules.warn_of_unused_cameras(file.name(), file.names({0, 1})[0]);
}

}  // namespace throng
