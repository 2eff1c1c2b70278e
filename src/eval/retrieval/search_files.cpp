#include "eval/retrieval/search_files.hpp"

#include <algorithm>
#include <limits>

#include "core/error.hpp"
#include "core/log.hpp"
#include "eval/retrieval/file_marks.hpp"

namespace throng {
namespace {

constexpr size_t kMostFilesDescribed = 8;
constexpr int64_t kLabelsInRead = 1 << 16;

class JoinedFiles final : public Embeddings {
 public:
  /// Joins the files whose numbers are in `numbers`. `marks` are of their rows, or empty.
  JoinedFiles(const SearchFiles& opened, Range numbers, RowMarks marks)
      : labels_(*opened.labels), marks_(std::move(marks)) {
    const EmbeddingFile& first = *opened.files[numbers.begin];
    Description all{.name = first.name(), .dimensions = first.dimensions(), .has_cameras = !marks_.cameras.empty()};
    if (numbers.size() > 1) all.name += fmt::format(" and {} more", numbers.size() - 1);
    for (int64_t number = numbers.begin; number < numbers.end; ++number) {
      const EmbeddingFile& file = *opened.files[number];
      parts_.push_back({&file, static_cast<size_t>(number), {all.rows, all.rows + file.rows()}});
      all.rows += file.rows();
      all.needs_fp64 = all.needs_fp64 || file.needs_fp64();
      all.is_labelled = all.is_labelled || file.is_labelled();
    }
    describe(std::move(all));
  }

  void read(Range rows, Buffer to) const override {
    for (const Part& part : parts_) {
      const Range common = part.rows.intersect(rows);
      if (!common.empty()) part.file->read(common.shifted(-part.rows.begin), to.slice(common.shifted(-rows.begin)));
    }
  }

  void read_labels(Range rows, std::span<int64_t> to) const override {
    for (const Part& part : parts_) {
      const Range common = part.rows.intersect(rows);
      if (common.empty()) continue;
      labels_.read(part.number, common.shifted(-part.rows.begin), to.subspan(common.begin - rows.begin, common.size()));
    }
    for (int64_t i = 0; has_cameras() && i < rows.size(); ++i)
      to[i] = label_in_role(to[i], marks_.roles[rows.begin + i]);
  }

  void read_cameras(Range rows, std::span<int64_t> to) const override {
    if (!has_cameras()) return Embeddings::read_cameras(rows, to);
    std::copy_n(marks_.cameras.begin() + rows.begin, rows.size(), to.begin());
  }

  const RowMarks& marks() const { return marks_; }

  std::string locate(int64_t row) const override {
    const Part& part = *std::ranges::find_if(parts_, [&](const Part& each) { return each.rows.contains(row); });
    return part.file->locate(row - part.rows.begin);
  }

 private:
  struct Part {
    const EmbeddingFile* file;
    size_t number;  ///< among the files of both sides
    Range rows;     ///< its rows in this side
  };

  const CommonLabels& labels_;
  RowMarks marks_;
  std::vector<Part> parts_;
};

void warn_of_other_labels(const EmbeddingFile& file, const EmbeddingFile& first, const std::string& wanted) {
  if (file.possible_labels().empty()) return;
  const std::string& other = file.possible_labels()[0];
  if (!file.is_labelled()) {
    log_warning("{} has no array \"{}\", but {} has a value for each row. If those are labels, pass --labels {}.",
                file.name(), wanted, other, other);
  } else if (file.path() == first.path() && file.array() != first.array() &&
             file.labels_name() == first.labels_name()) {
    log_warning(
        "{} and {} both take the labels \"{}\", and neither takes \"{}\". Name each one's own after it, as in "
        "query_labels.",
        first.name(), file.name(), file.labels_name(), other);
  }
}

void warn_of_other_models(const std::vector<const EmbeddingFile*>& files) {
  std::vector<const EmbeddingFile*> stamped;
  std::ranges::copy_if(files, std::back_inserter(stamped),
                       [](const auto* file) { return file->provenance().has_value(); });
  // All are compared with the first, and a file of captions says nothing of flips and crops.
  std::ranges::stable_sort(stamped, {}, &EmbeddingFile::holds_captions);
  for (const EmbeddingFile* file : stamped) {
    const std::string difference = describe_difference(stamped[0]->provenance()->model, file->provenance()->model);
    if (difference.empty()) continue;
    return log_warning("{} and {} were made {}. Unless that is meant, embed both alike.", stamped[0]->name(),
                       file->name(), difference);
  }
}

/// A .npy that joins labelled files on its side holds distractors, whatever folders its images lay in.
void keep_distractors(std::span<const std::unique_ptr<EmbeddingFile>> side) {
  const auto has_own_labels = [](const auto& file) {
    return file->is_labelled() && !file->is_labelled_by_names_file();
  };
  if (std::ranges::none_of(side, has_own_labels)) return;
  for (const auto& file : side) {
    if (!file->is_labelled_by_names_file()) continue;
    file->ignore_labels();
    log_info("The rows of {} are distractors beside the labelled files. To use its classes, embed it as .h5.",
             file->name());
  }
}

void check_and_describe(const std::vector<const EmbeddingFile*>& files, const LabelOptions& options) {
  const EmbeddingFile& first = *files.front();
  for (size_t number = 0; number < files.size(); ++number) {
    const EmbeddingFile& file = *files[number];
    if (file.dimensions() != first.dimensions()) {
      throw InputError("{} has {} dimensions, but {} has {}. Embed both with one model.", file.name(),
                       file.dimensions(), first.name(), first.dimensions());
    }
    if (number < kMostFilesDescribed) log_info("{} is {}.", file.path().string(), file.reading());
    warn_of_other_labels(file, first, options.array);
  }
  const auto has_it = [&](const EmbeddingFile* file) { return file->labels_name().ends_with(options.array); };
  if (options.array != LabelOptions().array && std::ranges::none_of(files, has_it)) {
    throw InputError("no file has an array \"{}\" beside its embeddings. Check --labels.", options.array);
  }
}

}  // namespace

SearchFiles open_search_files(const std::vector<std::string>& queries, const std::vector<std::string>& gallery,
                              const LabelOptions& options, const SearchRules& rules, const Communicator& ranks) {
  SearchFiles opened;
  std::vector<const EmbeddingFile*> files;
  ranks.agree([&] {
    for (const auto* side : {&queries, &gallery}) {
      for (const std::string& source : *side) {
        files.push_back(opened.files.emplace_back(std::make_unique<EmbeddingFile>(source, options.array)).get());
      }
    }
    check_and_describe(files, options);
    warn_of_other_models(files);
    keep_distractors(std::span(opened.files).first(queries.size()));
    keep_distractors(std::span(opened.files).subspan(queries.size()));
    if (ranks.is_root()) warn_of_unused_cameras(files, rules);
  });
  opened.labels = std::make_unique<CommonLabels>(files, options, ranks);
  const auto join = [&](Range numbers) {
    const auto these = std::span(files).subspan(numbers.begin, numbers.size());
    auto side = std::make_unique<JoinedFiles>(opened, numbers,
                                              rules.any() ? mark_files(these, rules, options, ranks) : RowMarks());
    if (rules.any()) opened.marks.push_back(&side->marks());
    return side;
  };
  opened.queries = join({0, std::ssize(queries)});
  if (!gallery.empty()) opened.gallery = join({std::ssize(queries), std::ssize(files)});
  const auto first_of_gallery = files.begin() + std::ssize(queries);
  opened.query_names.emplace(std::vector(files.begin(), first_of_gallery));
  opened.gallery_names.emplace(gallery.empty() ? files : std::vector(first_of_gallery, files.end()));
  return opened;
}

bool is_one_class(const Embeddings& queries, const Embeddings& gallery, const Communicator& ranks) {
  int64_t lowest = std::numeric_limits<int64_t>::max();
  int64_t highest = std::numeric_limits<int64_t>::min();
  const auto survey = [&](const Embeddings& side, int64_t least_counted) {
    for (const Range rows : chunks(Partition(side.rows(), ranks.size())[ranks.rank()], kLabelsInRead)) {
      if (lowest < highest) return;
      std::vector<int64_t> labels(rows.size());
      side.read_labels(rows, labels);
      for (const int64_t label : labels) {
        if (label < least_counted) continue;
        lowest = std::min(lowest, label);
        highest = std::max(highest, label);
      }
    }
  };
  ranks.agree([&] {
    survey(queries, 0);
    if (&gallery != &queries) survey(gallery, -1);
  });
  lowest = ranks.all_reduce(lowest, Reduction::kMin);
  highest = ranks.all_reduce(highest, Reduction::kMax);
  return lowest == highest && lowest >= 0;
}

}  // namespace throng
