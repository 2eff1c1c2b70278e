// The classes among which `classify` chooses, and the words that stand for each in a prompt.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/embed/text_lines.hpp"

namespace throng {

struct Candidate {
  std::string name;    ///< as the data or the file of class names calls it, such as "n01440764"
  std::string words;   ///< such as "tench"
  int64_t label = -1;  ///< in the data; -1 if that has no labels
};

/// `classes` are the data's, in the order of their labels and without words; none if it has no labels. Each gets its
/// words from `file`, or else from its name. Data without labels takes all of the file's lines as classes. Logs how the
/// file was read, and throws an InputError if it does not fit the classes. docs/zero-shot.md has the rules.
std::vector<Candidate> choose_candidates(std::vector<Candidate> classes, const std::optional<TextLines>& file);

}  // namespace throng
