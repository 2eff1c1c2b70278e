// Gives the labels of several files one meaning. A search takes labels from 0 up, and a negative one for none, while a
// file may have any 64-bit number, text, or numbers that stand for class names.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "comm/communicator.hpp"
#include "eval/retrieval/embedding_file.hpp"

namespace throng {

struct LabelOptions {
  std::string array = "labels";
  /// "names", "numbers", or "auto": names if every labelled file has them.
  std::string compared_by = "auto";
  /// The number that marks a row without a label; "none" if there is no such number. "auto" takes the only negative
  /// label that occurs, and among several -1.
  std::string unlabelled = "auto";
};

class CommonLabels {
 public:
  /// Collective: the ranks read all labels once between them. Logs how they are compared, and how many rows have none.
  CommonLabels(std::vector<const EmbeddingFile*> files, const LabelOptions& options, const Communicator& ranks);

  /// Reads `rows` of file number `file` as the search's labels.
  void read(size_t file, Range rows, std::span<int64_t> to) const;

 private:
  bool compares_names(const LabelOptions& options) const;
  void number_class_names(size_t file);
  std::string survey_numbers(const Communicator& ranks) const;
  void choose_unlabelled(const std::string& stated, const std::vector<std::string>& odd_numbers);
  void log_unlabelled(const Communicator& ranks) const;
  int64_t label_of(const std::string& name);

  std::vector<const EmbeddingFile*> files_;
  /// [files] The label of each class name; empty where numbers are compared.
  std::vector<std::vector<int64_t>> of_names_;
  /// The labels of texts, and of the numbers that cannot be their own label, by their decimal spelling.
  std::unordered_map<std::string, int64_t> dictionary_;
  std::optional<int64_t> unlabelled_;
};

}  // namespace throng
