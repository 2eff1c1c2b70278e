#include "data/pack/sources/source.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <optional>
#include <set>
#include <sstream>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/dataset.hpp"
#include "data/pack/sources/caption_table.hpp"
#include "formats/archives/archive.hpp"
#include "formats/archives/foreign_formats.hpp"
#include "formats/archives/names.hpp"
#include "formats/archives/record_io.hpp"

namespace throng::pack {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxSources = 1'000'000;
constexpr int64_t kRecordPieceBytes = 4 * kMiB;
constexpr std::string_view kPipe = "pipe:";

std::vector<std::string> split(const std::string& text, std::string_view separator) {
  std::vector<std::string> parts;
  for (size_t begin = 0, end = 0; end < text.size(); begin = end + separator.size()) {
    end = std::min(text.find(separator, begin), text.size());
    parts.push_back(text.substr(begin, end - begin));
  }
  return parts;
}

/// The first program that a command line runs. Only a plain word is returned, since any other may be part of a secret.
std::string program_of(const std::string& line) {
  std::istringstream words(line);
  for (std::string word; words >> word && word.find_first_of("\"'`\\$(){}<>|;&@") == std::string::npos;) {
    if (word.find('=') != std::string::npos) continue;  // a variable that is set for the program
    if (word.find(':') == std::string::npos) return std::string(file_part(word));
    break;
  }
  return "sh";
}

[[noreturn]] void refuse_count(const std::string& pattern) {
  throw InputError("{} stands for more than the limit of {} files. Check its ranges.", shown_argument(pattern),
                   kMaxSources);
}

/// Expands the text between two braces. Returns nothing if it is no range and no list, as in awk's {print $1, $2}.
std::vector<std::string> alternatives(const std::string& inside, const std::string& pattern) {
  const std::vector<std::string> ends = split(inside, "..");
  const auto is_number = [](const std::string& text) {
    return !text.empty() && text.size() < 19 && text.find_first_not_of("0123456789") == std::string::npos;
  };
  if (ends.size() != 2 || !std::ranges::all_of(ends, is_number)) {
    const bool is_list = inside.find(',') != std::string::npos && inside.find_first_of(" $\"'") == std::string::npos;
    return is_list ? split(inside, ",") : std::vector<std::string>();
  }
  const int64_t first = std::stoll(ends[0]);
  const int64_t last = std::stoll(ends[1]);
  if (std::abs(last - first) >= static_cast<int64_t>(kMaxSources)) refuse_count(pattern);
  const bool padded = std::ranges::any_of(ends, [](const std::string& end) { return end.size() > 1 && end[0] == '0'; });
  std::vector<std::string> numbers;
  for (int64_t step = 0; step <= std::abs(last - first); ++step) {
    numbers.push_back(fmt::format("{:0{}}", first + (first < last ? step : -step),
                                  padded ? std::max(ends[0].size(), ends[1].size()) : 1));
  }
  return numbers;
}

SourceKind kind_of_file(const Path& path) {
  const std::string name = path.string();
  const std::string head = PlainFile(path).read(0, kArchiveSignatureBytes);
  if (looks_like_record_io(as_bytes(head))) return SourceKind::kRecordIo;
  if (head.starts_with("PAR1")) return SourceKind::kParquet;
  if (path.extension() == ".h5" && is_dataset(folder_of(path))) {
    throw InputError("{} may be one file of a packed data set. Give its folder.", name);
  }
  const bool is_archive = looks_like_archive(as_bytes(head));
  // A list or an archive may have any name, but a spreadsheet or an .npz is a zip too.
  const bool is_text =
      !head.empty() && head.find('\0') == std::string::npos && !path.extension().string().starts_with(".json");
  const bool is_tar = is_archive && !head.starts_with("PK");
  if (const auto foreign = foreign_format(is_text || is_tar ? "" : path.filename().string(), is_archive ? "" : head)) {
    throw InputError("{} is {}, which Throng does not read. {}", name, foreign->name, foreign->cure);
  }
  if (is_archive) return SourceKind::kArchive;
  if (image_format(as_bytes(head)) != ImageFormat::kNone) {
    throw InputError("{} is one image. Give the folder that holds the identities' folders.", name);
  }
  // A file with such a name but no signature is damaged, as by a failed download. Its reader will report that.
  if (lower_case(path.extension().string()) == ".rec") return SourceKind::kRecordIo;
  if (source_stem(path) != normal_name(path.filename().string())) return SourceKind::kArchive;
  if (path.extension() == ".parquet") return SourceKind::kParquet;
  if (path.extension() == ".idx") throw InputError("{} is an index. Give the .rec file alone.", name);
  return SourceKind::kList;
}

/// Hugging Face keeps a set's splits side by side, as train-00000-of-00002.parquet and test-00000-of-00001.parquet.
void refuse_mixed_splits(const Path& folder, const std::vector<Path>& files) {
  std::set<std::string> splits;
  for (const Path& file : files) {
    const std::string name = "/" + lower_case(file.lexically_relative(folder).string());
    for (const char* split : {"train", "test", "val"}) {
      if (file.extension() == ".parquet" && name.find('/' + std::string(split)) != std::string::npos) {
        splits.insert(split);
      }
    }
  }
  if (splits.size() < 2) return;
  throw InputError("{} holds Parquet files of several splits: {}. Name those to pack, as in train-*.parquet.",
                   folder.string(), fmt::join(splits, ", "));
}

void add_path(const Path& path, int argument, std::vector<Source>& sources) {
  const std::string name = path.string();
  std::error_code error;
  if (!fs::exists(path, error) && !error) {
    throw InputError("the source {} does not exist. {}", shown_argument(name),
                     name.find("://") == std::string::npos ? "Check the path." : "Write 'pipe:curl -fsSL ADDRESS'.");
  }
  if (!fs::is_directory(path, error)) return sources.push_back({kind_of_file(path), name, argument});
  // The shards of a set that has lost its index are refused with that reason, when it is opened.
  if (is_dataset(path) || fs::exists(shard_path(path, 0), error)) {
    return sources.push_back(
        {.kind = SourceKind::kPacked, .location = name, .argument = argument, .size = open_dataset(path).images});
  }
  const std::vector<Path> containers = containers_in(path);
  if (containers.empty()) return sources.push_back({SourceKind::kFolder, name, argument, folder_parts(path)});
  refuse_mixed_splits(path, containers);
  for (const Path& container : containers) {
    const SourceKind kind = kind_of_file(container);
    if (kind == SourceKind::kRecordIo && containers.size() > 1) {
      throw InputError("{} holds both {} and {}, which may not belong together. Name the files to pack.", name,
                       containers[0].filename().string(), containers[1].filename().string());
    }
    sources.push_back({kind, container.string(), argument});
  }
}

/// Adds the sources of `pattern`, which is one of the parts that `::` separates in an argument.
void add_pattern(const std::string& pattern, int argument, std::vector<Source>& sources) {
  if (!pattern.starts_with(kPipe)) {
    for (const std::string& word : expand_braces(expand_path(pattern, "the source"))) add_path(word, argument, sources);
    return;
  }
  for (const std::string& word : expand_braces(pattern)) {
    sources.push_back({SourceKind::kCommand, word.substr(kPipe.size()), argument});
  }
}

void refuse_repeats(const std::vector<Source>& sources) {
  std::set<Path> seen;
  for (const Source& source : sources) {
    if (source.kind != SourceKind::kCommand && !seen.insert(fs::weakly_canonical(source.location)).second) {
      throw InputError("the source {} is given twice. Give it once.", source.location);
    }
  }
}

void call_reader(const Source& source, const ReadRequest& request, const Sink& sink) {
  switch (source.kind) {
    case SourceKind::kFolder:
      return read_folder(source, request, sink);
    case SourceKind::kArchive:
    case SourceKind::kCommand:
      return (request.captions.wanted ? read_captioned_archive : read_archive)(source, request, sink);
    case SourceKind::kRecordIo:
      return read_record_io(source, request, sink);
    case SourceKind::kList:
      return (request.captions.wanted ? read_caption_table : read_list)(source, request, sink);
    case SourceKind::kParquet:
      return read_parquet(source, request, sink);
    case SourceKind::kPacked:
      return read_packed(source, request, sink);
  }
}

void label_by_name(const Source& source, const LabelRule& rule, RawSample& sample) {
  if (rule.kind() == LabelRule::Kind::kNone) {
    sample.label_is_folder = false;
    sample.label = kUnlabelled;
  } else if (rule.kind() == LabelRule::Kind::kName) {
    sample.label_is_folder = false;
    try {
      sample.label = rule.label_in_name(sample.name);
    } catch (const InputError& reason) {
      sample.problem = reason.what();
    }
  } else if (!std::exchange(sample.label_is_folder, true)) {
    sample.label = folder_part(sample.name);
    if (sample.label.empty()) sample.label = source_stem(source);
  }
}

void read_with_labels(const Source& source, const ReadRequest& request, const Sink& sink) {
  const LabelRule& rule = request.labels;
  if (rule.kind() != LabelRule::Kind::kAuto) request.say("a class is " + rule.describe());
  if (!rule.uses_name()) return call_reader(source, request, sink);
  call_reader(source, request, [&](RawSample&& sample) {
    if (sample.problem.empty()) label_by_name(source, rule, sample);
    sink(std::move(sample));
  });
}

/// Images with captions have only the labels that the user asks for, since their folders are seldom classes.
bool goes_unlabelled(const Source& source, const ReadRequest& request) {
  const bool has_columns = source.kind == SourceKind::kList || source.kind == SourceKind::kParquet;
  return request.captions.wanted && request.labels.kind() == LabelRule::Kind::kAuto &&
         source.kind != SourceKind::kPacked && !(has_columns && names_label_column(request.lists));
}

}  // namespace

std::string shown_argument(const std::string& argument) {
  const auto found = std::ranges::search(argument, kPipe, {}, [](unsigned char byte) { return std::tolower(byte); });
  const size_t pipe = found.empty() ? std::string::npos : found.begin() - argument.begin();
  const size_t address = argument.find("://");
  if (pipe < address) {
    const size_t command = pipe + kPipe.size();
    return fmt::format("{}{} ...", argument.substr(0, command), program_of(argument.substr(command)));
  }
  // This is a URL, or a command that lacks its "pipe:", and either may hold a secret.
  if (address != std::string::npos) return argument.substr(0, std::min(address + 3, argument.find(' '))) + "...";
  return argument;
}

std::vector<std::string> expand_braces(const std::string& pattern) {
  std::vector<std::string> words{""};
  size_t done = 0;
  for (size_t close = pattern.find('}'); close != std::string::npos; close = pattern.find('}', close + 1)) {
    const size_t open = pattern.rfind('{', close);
    if (open == std::string::npos || open < done || (open > 0 && pattern[open - 1] == '$')) continue;
    const std::vector<std::string> choices = alternatives(pattern.substr(open + 1, close - open - 1), pattern);
    if (choices.empty()) continue;
    if (words.size() * choices.size() > kMaxSources) refuse_count(pattern);
    std::vector<std::string> longer;
    for (std::string& word : words) {
      word.append(pattern, done, open - done);
      for (const std::string& choice : choices) longer.push_back(word + choice);
    }
    words = std::move(longer);
    done = close + 1;
  }
  for (std::string& word : words) word.append(pattern, done);
  return words;
}

std::vector<Source> find_sources(const std::vector<std::string>& arguments) {
  std::vector<Source> sources;
  for (int argument = 0; argument < std::ssize(arguments); ++argument) {
    // An existing file's name is never expanded or run as a command, since a shell's wildcard may have produced it.
    if (std::error_code ignored; fs::exists(arguments[argument], ignored)) {
      add_path(arguments[argument], argument, sources);
      continue;
    }
    if (arguments[argument].empty()) throw InputError("a source is empty text. Is a variable not set?");
    const bool may_hold_secret = shown_argument(arguments[argument]) != arguments[argument];
    const std::vector<std::string> patterns = split(arguments[argument], "::");
    for (const std::string& pattern : patterns) {
      try {
        add_pattern(pattern, argument, sources);
      } catch (const InputError&) {
        // What looks like a path may be the rest of a command that holds `::`, so its own error is not shown.
        if (!may_hold_secret || shown_argument(pattern) != pattern) throw;
        throw InputError(
            "`::` cuts the source {} into {} parts, and one of them is neither a command nor a file that can be "
            "packed. If the `::` belongs to the command, put the command in a script.",
            shown_argument(arguments[argument]), patterns.size());
      }
    }
  }
  refuse_repeats(sources);
  for (size_t index = 0; index < sources.size(); ++index) {
    Source& source = sources[index];
    const bool is_command = source.kind == SourceKind::kCommand;
    source.shown = is_command ? fmt::format("pipe-{} ({})", index + 1, program_of(source.location)) : source.location;
    if (source.kind == SourceKind::kFolder) source.size = count_files(source.parts);
    if (source.kind == SourceKind::kArchive || source.kind == SourceKind::kRecordIo ||
        source.kind == SourceKind::kParquet) {
      source.size = static_cast<int64_t>(fs::file_size(source.location));
    }
  }
  return sources;
}

std::string source_stem(const Path& path) {
  std::string stem(file_part(normal_name(fs::absolute(path).lexically_normal().string())));
  for (const std::string_view extension : {".zip", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".tar"}) {
    if (lower_case(stem).ends_with(extension)) return stem.substr(0, stem.size() - extension.size());
  }
  return stem;
}

std::string source_stem(const Source& source) {
  return source.kind == SourceKind::kCommand ? "pipe" : source_stem(Path(source.location));
}

void read_source(const Source& source, const ReadRequest& request, const Sink& sink) {
  if (!goes_unlabelled(source, request)) return read_with_labels(source, request, sink);
  const LabelRule none("none");
  read_with_labels(source,
                   {request.takes, request.names_only, request.is_abandoned, request.password, request.lists, none,
                    request.unused_label_files, request.say, request.captions},
                   sink);
}

void read_record_io(const Source& source, const ReadRequest& request, const Sink& sink) {
  if (request.labels.kind() != LabelRule::Kind::kAuto && request.labels.kind() != LabelRule::Kind::kNone) {
    throw InputError("{} is a RecordIO file, whose records have no names and no label files. Leave out --label-from.",
                     source.shown);
  }
  if (request.labels.kind() == LabelRule::Kind::kAuto) request.say("a class is a record's first label");
  const PlainFile file(source.location);
  const std::string name = Path(source.location).filename().string();
  const int64_t pieces = ceil_div(file.size(), kRecordPieceBytes);
  for (int64_t piece = 0; piece < pieces; ++piece) {
    if (!request.takes(piece)) continue;
    RecordIoReader reader(file, {piece * kRecordPieceBytes, (piece + 1) * kRecordPieceBytes});
    while (std::optional<ImageRecord> record = reader.next()) {
      sink({.piece = piece,
            .name = fmt::format("{}@{}", name, record->offset),
            .label = std::to_string(record->label),
            .bytes = std::move(record->image),
            .problem = std::move(record->problem),
            .progress = static_cast<double>(record->offset) / static_cast<double>(file.size())});
    }
  }
  if (!request.takes(pieces)) return;
  if (const int64_t lost = records_beyond_end(source.location); lost > 0) {
    sink({.piece = pieces, .problem = fmt::format("the file is truncated (its index lists {} more records)", lost)});
  } else if (pieces == 0) {
    sink({.problem = "the file is empty"});
  }
}

}  // namespace throng::pack
