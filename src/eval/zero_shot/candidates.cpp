#include "eval/zero_shot/candidates.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "core/error.hpp"
#include "core/log.hpp"
#include "eval/zero_shot/class_line.hpp"

namespace throng {
namespace {

constexpr std::string_view kKeyedLine = "a line with the class, a tab and its words";
constexpr std::string_view kNotClasses = "If the data's folders or labels are not the classes, pass --label-from none.";

std::string with_spaces(std::string name) {
  std::ranges::replace(name, '_', ' ');
  return name;
}

/// Finds the data's class that a text names. Two classes may differ in case alone, so the exact spelling goes first.
class ClassFinder {
 public:
  explicit ClassFinder(const std::vector<Candidate>& classes) {
    for (int64_t index = 0; index < std::ssize(classes); ++index) {
      exact_.emplace(classes[index].name, index);
      plain_.emplace(plain_spelling(classes[index].name), index);
    }
  }

  /// -1 for none.
  int64_t find(const std::string& text) const {
    if (const auto found = exact_.find(text); found != exact_.end()) return found->second;
    const auto found = plain_.find(plain_spelling(text));
    return found != plain_.end() ? found->second : -1;
  }

 private:
  std::unordered_map<std::string, int64_t> exact_;
  std::unordered_map<std::string, int64_t> plain_;
};

/// What a line of the file says of one of the data's classes.
struct Mention {
  int64_t line;
  int64_t of_class;
  std::string words;
};

std::vector<Mention> find_mentions(const std::vector<Candidate>& classes, const TextLines& file) {
  const ClassFinder finder(classes);
  std::vector<Mention> mentions;
  for (int64_t line = 0; line < file.size(); ++line) {
    ClassLine parts(file.texts[line]);
    if (const int64_t named = finder.find(parts.whole); named >= 0) {
      mentions.push_back({line, named, std::move(parts.whole)});
    } else if (const int64_t with_key = finder.find(parts.key); with_key >= 0) {
      refuse_third_column(file, line);
      mentions.push_back({line, with_key, std::move(parts.words)});
    }
  }
  return mentions;
}

void name_by_mentions(std::vector<Candidate>& classes, const TextLines& file, const std::vector<Mention>& mentions) {
  std::vector<int64_t> lines(classes.size(), -1);
  for (const auto& [line, of_class, words] : mentions) {
    Candidate& candidate = classes[of_class];
    if (lines[of_class] >= 0 && words != candidate.words) {
      throw InputError("{} names the class {} again, after line {}. Keep one of the two.", file.locate(line),
                       in_quotes(candidate.name), file.numbers[lines[of_class]]);
    }
    candidate.words = words;
    lines[of_class] = line;
  }
  log_info("{} names each of the {} classes, so its order does not matter.", file.file, classes.size());
  if (std::ssize(mentions) == file.size()) return;
  int64_t first = 0;
  while (first < std::ssize(mentions) && mentions[first].line == first) ++first;
  log_warning("{} lines of {} name no class of the data, and are left out. The first is line {}: {}. {}",
              file.size() - std::ssize(mentions), file.file, file.numbers[first], in_quotes(file.texts[first]),
              kNotClasses);
}

[[noreturn]] void refuse_place(const std::vector<Candidate>& classes, const TextLines& file, int64_t line,
                               int64_t named) {
  throw InputError(
      "{} names the class {}, but stands in the place of {}. Order the lines as the classes, or give each {}.",
      file.locate(line), in_quotes(classes[named].name), in_quotes(classes[line].name), kKeyedLine);
}

/// Refuses a line that holds another class's name as whole words, and not its own.
void check_places(const std::vector<Candidate>& classes, const TextLines& file) {
  std::map<std::vector<std::string>, int64_t> by_words;
  size_t longest = 0;
  for (int64_t index = 0; index < std::ssize(classes); ++index) {
    longest = std::max(longest, by_words.emplace(plain_words(classes[index].name), index).first->first.size());
  }
  for (int64_t line = 0; line < file.size(); ++line) {
    const std::vector<std::string> words = plain_words(file.texts[line]);
    if (!std::ranges::search(words, plain_words(classes[line].name)).empty()) continue;
    for (size_t start = 0; start < words.size(); ++start) {
      std::vector<std::string> phrase;
      for (size_t at = start; at < std::min(start + longest, words.size()); ++at) {
        phrase.push_back(words[at]);
        if (const auto found = by_words.find(phrase); found != by_words.end())
          refuse_place(classes, file, line, found->second);
      }
    }
  }
}

/// `unmentioned` is a class that no line names.
void name_by_order(std::vector<Candidate>& classes, const TextLines& file, const std::vector<Mention>& mentions,
                   const Candidate& unmentioned) {
  // Lines that give a class and its words are never taken by their order. One such as "7 up" may be a name, though.
  int64_t keyed_lines = 0;
  for (int64_t line = 0; line < file.size(); ++line)
    keyed_lines += ClassLine(file.texts[line]).is_plainly_keyed ? 1 : 0;
  const int64_t keyed_mentions = std::ranges::count_if(
      mentions, [&](const Mention& mention) { return mention.words != ClassLine(file.texts[mention.line]).whole; });
  if (2 * std::max(keyed_lines, keyed_mentions) >= file.size()) {
    throw InputError("{} has no line for the class {}. Add {}. {}", file.file, in_quotes(unmentioned.name), kKeyedLine,
                     kNotClasses);
  }
  if (file.size() != std::ssize(classes)) {
    throw InputError(
        "{} has {} names for {} classes, and none for the class {}. Give a name for each class in their order, from {} "
        "to {}, and no header. Or give each {}. {}",
        file.file, file.size(), classes.size(), in_quotes(unmentioned.name), in_quotes(classes.front().name),
        in_quotes(classes.back().name), kKeyedLine, kNotClasses);
  }
  for (const auto& [line, of_class, words] : mentions) {
    if (line != of_class) refuse_place(classes, file, line, of_class);
  }
  check_places(classes, file);
  for (int64_t line = 0; line < file.size(); ++line) classes[line].words = ClassLine(file.texts[line]).whole;
  const std::string reading = fmt::format("{} has a name for each of the {} classes, and is taken to be in their order",
                                          file.file, classes.size());
  if (is_class_id(unmentioned.name)) return log_info("{}.", reading);
  log_warning("{}, so {} is called {}. {}", reading, in_quotes(unmentioned.name), in_quotes(unmentioned.words),
              kNotClasses);
}

void name_from_file(std::vector<Candidate>& classes, const TextLines& file) {
  const std::vector<Mention> mentions = find_mentions(classes, file);
  std::vector<bool> is_mentioned(classes.size());
  for (const Mention& mention : mentions) is_mentioned[mention.of_class] = true;
  const auto unmentioned = std::ranges::find(is_mentioned, false);
  if (unmentioned == is_mentioned.end()) return name_by_mentions(classes, file, mentions);
  name_by_order(classes, file, mentions, classes[unmentioned - is_mentioned.begin()]);
}

/// "0 tench" and "1 goldfish" cannot be told from "1 euro" and "2 euro".
void refuse_counted_lines(const std::vector<ClassLine>& lines, const TextLines& file) {
  const size_t first = plain_spelling(lines[0].key) == "0" ? 0 : 1;
  for (size_t line = 0; line < lines.size(); ++line) {
    if (lines[line].separator != ' ' || plain_spelling(lines[line].key) != std::to_string(first + line)) return;
  }
  throw InputError("{} is {}, and the numbers may count the lines or belong to the names. Give each {}.",
                   file.locate(0), in_quotes(file.texts[0]), kKeyedLine);
}

std::vector<Candidate> classes_of_file(const TextLines& file) {
  std::vector<ClassLine> lines;
  lines.reserve(file.size());
  for (int64_t line = 0; line < file.size(); ++line) lines.emplace_back(file.texts[line]);
  refuse_counted_lines(lines, file);
  // No class of the data says that the number in "10 euro note" is a key.
  const auto has_key = [](const ClassLine& line) {
    return !line.key.empty() && !(line.separator == ' ' && is_class_number(line.key));
  };
  const auto has_id = [&](const ClassLine& line) { return has_key(line) && is_class_id(line.key); };
  const bool are_keyed = std::ranges::all_of(lines, has_key) || std::ranges::any_of(lines, [&](const ClassLine& line) {
                           return has_key(line) && line.is_plainly_keyed;
                         });
  const bool are_ids = 2 * std::ranges::count_if(lines, has_id) > file.size();

  std::vector<Candidate> classes;
  for (int64_t line = 0; line < file.size(); ++line) {
    const ClassLine& parts = lines[line];
    if (!are_keyed) {
      classes.push_back({parts.whole, parts.whole});
      continue;
    }
    if (are_ids ? !has_id(parts) : !has_key(parts)) {
      throw InputError(
          "{} is {}, unlike other lines, which have a class and then its words. Write all lines alike, with no header.",
          file.locate(line), in_quotes(file.texts[line]));
    }
    refuse_third_column(file, line);
    classes.push_back({parts.key, parts.words});
  }
  log_info("The images have no labels, so the classes are the {} lines of {}. Each is read {}.", file.size(), file.file,
           are_keyed ? fmt::format("as a class and then its words, as in {} and {}", in_quotes(classes[0].name),
                                   in_quotes(classes[0].words))
                     : fmt::format("whole, as in {}", in_quotes(classes[0].words)));
  return classes;
}

/// Numbers only get a warning, since they are the right words for pictures of digits.
void check_words(const std::vector<Candidate>& classes) {
  const auto is_most = [&](bool (*has_form)(std::string_view)) {
    return 2 * std::ranges::count_if(classes, has_form, &Candidate::words) > std::ssize(classes);
  };
  const auto example = [&](bool (*has_form)(std::string_view)) {
    return in_quotes(std::ranges::find_if(classes, has_form, &Candidate::words)->words);
  };
  if (is_most(is_wordnet_id)) {
    throw InputError(
        "the classes are named by WordNet ids, such as {}, which tell a model nothing. Give --class-names F, in which "
        "each has {}.",
        example(is_wordnet_id), kKeyedLine);
  }
  if (is_most(is_class_number)) {
    log_warning(
        "the classes are named by numbers, such as {}. Unless the pictures show those numbers, the result means "
        "nothing: give --class-names F.",
        example(is_class_number));
  }
}

}  // namespace

std::vector<Candidate> choose_candidates(std::vector<Candidate> classes, const std::optional<TextLines>& file) {
  if (file) check_class_lines(*file);
  if (classes.empty() && !file) {
    throw InputError(
        "the images are not of several classes. Put them into a folder for each class, or give --class-names F with "
        "the classes to choose among, one a line.");
  }
  if (classes.empty()) {
    classes = classes_of_file(*file);
  } else if (file) {
    name_from_file(classes, *file);
  } else {
    for (Candidate& candidate : classes) candidate.words = with_spaces(candidate.name);
    log_info("The {} classes go by the data's names, with spaces for underscores. --class-names F gives others.",
             classes.size());
  }
  check_words(classes);
  return classes;
}

}  // namespace throng
