#include "eval/retrieval/common_labels.hpp"

#include <algorithm>
#include <charconv>
#include <set>
#include <sstream>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/log.hpp"

namespace throng {
namespace {

constexpr int64_t kNoLabel = -1;
/// A number from 0 up to this is its own label. The dictionary's labels start here.
constexpr int64_t kFirstInDictionary = int64_t{1} << 62;
constexpr int64_t kLabelsInRead = 1 << 16;

bool is_own_label(int64_t number) { return number >= 0 && number < kFirstInDictionary; }

std::string spelling(const EmbeddingFile& file, int64_t stored) {
  return file.has_uint64_labels() ? std::to_string(static_cast<uint64_t>(stored)) : std::to_string(stored);
}

/// The number that `text` spells as std::to_string() would.
std::optional<int64_t> number_in(const std::string& text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return std::to_string(number) == text ? std::optional(number) : std::nullopt;
}

std::vector<Range> my_rows(const EmbeddingFile& file, const Communicator& ranks) {
  return chunks(Partition(file.is_labelled() ? file.rows() : 0, ranks.size())[ranks.rank()], kLabelsInRead);
}

}  // namespace

CommonLabels::CommonLabels(std::vector<const EmbeddingFile*> files, const LabelOptions& options,
                           const Communicator& ranks)
    : files_(std::move(files)), of_names_(files_.size()) {
  std::string mine;
  ranks.agree([&] {
    const bool by_names = compares_names(options);
    for (size_t file = 0; file < files_.size(); ++file) {
      if (!files_[file]->is_labelled()) continue;
      if (files_[file]->has_text_labels() || (by_names && files_[file]->has_class_names())) number_class_names(file);
    }
    mine = survey_numbers(ranks);
  });
  std::set<std::string> odd_numbers;
  for (const std::string& theirs : ranks.all_gather(mine)) {
    std::istringstream words(theirs);
    for (std::string word; words >> word;) odd_numbers.insert(word);
  }
  for (const std::string& number : odd_numbers) label_of(number);
  ranks.agree([&] { choose_unlabelled(options.unlabelled, {odd_numbers.begin(), odd_numbers.end()}); });
  log_unlabelled(ranks);
}

bool CommonLabels::compares_names(const LabelOptions& options) const {
  const auto first = [this](auto has) {
    const auto found =
        std::ranges::find_if(files_, [&](const EmbeddingFile* file) { return file->is_labelled() && has(*file); });
    return found != files_.end() ? *found : nullptr;
  };
  const EmbeddingFile* text = first([](const EmbeddingFile& file) { return file.has_text_labels(); });
  const EmbeddingFile* named = first([](const EmbeddingFile& file) { return file.has_class_names(); });
  const EmbeddingFile* unnamed = first([](const EmbeddingFile& file) { return !file.has_class_names(); });
  if (options.compared_by == "names" && named == nullptr) {
    throw InputError("no file has names to compare. Store the labels as text, or add class_names as a list of texts.");
  }
  if (options.compared_by != "auto") return options.compared_by == "names";
  if (std::ranges::count_if(files_, &EmbeddingFile::is_labelled) < 2) return false;
  if (named == nullptr) {
    log_info("Labels are compared by their numbers, since no file has a list of class_names.");
    return false;
  }
  if (unnamed == nullptr) {
    log_info("Labels are compared by their names.");
    return true;
  }
  if (text != nullptr) {
    throw InputError(
        "{} has labels of text, and {} has numbers without class_names. Store one kind in both, or if the text spells "
        "those numbers, pass --labels-by names.",
        text->name(), unnamed->name());
  }
  log_warning(
      "labels are compared by their numbers, since {} has no class_names. If its numbers are the class names of {}, "
      "pass --labels-by names, and otherwise --labels-by numbers.",
      unnamed->name(), named->name());
  return false;
}

int64_t CommonLabels::label_of(const std::string& name) {
  if (name.empty()) return kNoLabel;
  if (const std::optional<int64_t> number = number_in(name); number && is_own_label(*number)) return *number;
  return dictionary_.emplace(name, kFirstInDictionary + std::ssize(dictionary_)).first->second;
}

void CommonLabels::number_class_names(size_t file) {
  std::vector<int64_t>& labels = of_names_[file];
  for (const std::string& name : files_[file]->class_names()) labels.push_back(label_of(name));
  if (files_[file]->has_text_labels()) return;
  std::vector<int64_t> sorted = labels;
  std::ranges::sort(sorted);
  if (const size_t repeats = std::ranges::unique(sorted).size(); repeats > 0) {
    log_warning(
        "{} class_names of {} repeat an earlier one, so those classes are merged. --labels-by numbers keeps them "
        "apart.",
        repeats, files_[file]->name());
  }
}

/// The numbers in this rank's share of the rows that cannot be their own label, with spaces between.
std::string CommonLabels::survey_numbers(const Communicator& ranks) const {
  std::string words;
  for (const EmbeddingFile* file : files_) {
    if (file->has_text_labels()) continue;
    std::set<int64_t> odd;
    for (const Range rows : my_rows(*file, ranks)) {
      std::vector<int64_t> stored(rows.size());
      file->read_labels(rows, stored);
      std::ranges::remove_copy_if(stored, std::inserter(odd, odd.end()), is_own_label);
      beat();
    }
    for (const int64_t number : odd) words += spelling(*file, number) + ' ';
  }
  return words;
}

void CommonLabels::choose_unlabelled(const std::string& stated, const std::vector<std::string>& odd_numbers) {
  if (stated == "none") return;
  if (stated != "auto") {
    unlabelled_ = number_in(stated);
    if (!unlabelled_) throw InputError("--unlabelled {} is no whole number. Give one, or auto or none.", stated);
    return;
  }
  const auto is_negative = [](const std::string& number) { return number.starts_with('-'); };
  const int64_t negatives = std::ranges::count_if(odd_numbers, is_negative);
  unlabelled_ = negatives == 1 ? number_in(*std::ranges::find_if(odd_numbers, is_negative)) : kNoLabel;
  if (negatives > 1) log_info("{} labels are negative. Each is a class, except -1.", negatives);
}

void CommonLabels::log_unlabelled(const Communicator& ranks) const {
  std::vector<int64_t> counts(files_.size());
  ranks.agree([&] {
    for (size_t file = 0; file < files_.size(); ++file) {
      for (const Range rows : my_rows(*files_[file], ranks)) {
        std::vector<int64_t> labels(rows.size());
        read(file, rows, labels);
        counts[file] += std::ranges::count(labels, kNoLabel);
        beat();
      }
    }
  });
  ranks.all_reduce(host_buffer(counts), Reduction::kSum);
  for (size_t file = 0; file < files_.size(); ++file) {
    if (counts[file] == 0) continue;
    log_info("{} rows of {} have {}, and so match nothing.", counts[file], files_[file]->name(),
             files_[file]->has_text_labels() || !unlabelled_
                 ? "an empty label"
                 : fmt::format("the label {} (see --unlabelled)", *unlabelled_));
  }
}

void CommonLabels::read(size_t file, Range rows, std::span<int64_t> to) const {
  const EmbeddingFile& source = *files_[file];
  const std::vector<int64_t>& of_names = of_names_[file];
  source.read_labels(rows, to);
  if (!source.is_labelled()) return;
  for (int64_t i = 0; i < rows.size(); ++i) {
    int64_t& label = to[i];
    const bool is_number = !source.has_text_labels() && (label >= 0 || !source.has_uint64_labels());
    if (is_number && label == unlabelled_) {
      label = kNoLabel;
    } else if (!of_names.empty()) {
      if (!Range{0, std::ssize(of_names)}.contains(label)) {
        throw InputError(
            "{} has the label {}, but the file has {} class_names. Mend them, or pass --labels-by numbers.",
            source.locate(rows.begin + i), spelling(source, label), of_names.size());
      }
      label = of_names[label];
    } else if (!is_own_label(label)) {
      label = dictionary_.at(spelling(source, label));
    }
  }
}

}  // namespace throng
