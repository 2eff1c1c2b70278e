// Reads identity folders on a disk, depth first, with each folder's entries in the order of their names.
#include <algorithm>
#include <set>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "core/partition.hpp"
#include "core/text.hpp"
#include "data/pack/sources/source.hpp"
#include "formats/archives/foreign_formats.hpp"
#include "formats/archives/names.hpp"
#include "formats/bytes/plain_file.hpp"

namespace throng::pack {
namespace {

namespace fs = std::filesystem;

/// Folders are listed until there are this many Source::parts: enough for many ranks, and few enough for each to hold.
constexpr size_t kPartsWanted = 4096;
constexpr size_t kMostPassedOverNamed = 5;
constexpr int64_t kMaxPieces = 1 << 16;

bool is_folder(const Path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

void refuse_loop(const Path& root, std::string_view name) {
  std::error_code ignored;
  if (name.empty() || !fs::is_symlink(root / name, ignored)) return;
  const Path target = fs::canonical(root / name, ignored) / "";
  for (std::string_view above = name; !above.empty();) {
    above = folder_part(above);
    if ((fs::canonical(root / above, ignored) / "").string().starts_with(target.string())) {
      throw InputError("it is a link to a folder that holds it");
    }
  }
}

/// Lists the folder `name`, with paths relative to `root`. Throws an InputError that gives only the reason.
std::vector<std::string> list_folder(const Path& root, const std::string& name) {
  if (std::ranges::count(name, '/') >= kMaxFolderDepth) {
    throw InputError("folders nest deeper than the limit of {}", kMaxFolderDepth);
  }
  refuse_loop(root, name);
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(root / name, error); !error && entry != fs::end(entry); entry.increment(error)) {
    const std::string own = entry->path().filename().string();
    if (!is_clutter(own)) names.push_back(name.empty() ? own : fmt::format("{}/{}", name, own));
    beat();
  }
  if (error) throw InputError("the folder cannot be read ({})", error.message());
  const bool plain = std::ranges::all_of(names, [](const std::string& one) { return normal_name(one) == one; });
  std::ranges::sort(names);
  if (!plain) std::ranges::stable_sort(names, {}, normal_name);
  return names;
}

bool is_image(const Path& path) {
  if (named_like_image(path.filename().string())) return true;
  try {
    return image_format(as_bytes(PlainFile(path).read(0, kImageSignatureBytes))) != ImageFormat::kNone;
  } catch (const InputError&) {
    return false;
  }
}

bool named_like_container(const std::string& name) {
  return lower_case(name).ends_with(".rec") || source_stem(name) != file_part(normal_name(name));
}

/// img2dataset writes 00000.parquet and 00000_stats.json beside each shard. Unless the Parquet file is the shard, it
/// only records the downloads.
bool is_download_record(const Path& file) {
  if (file.extension() != ".parquet") return false;
  const std::string shard = Path(file).replace_extension().string();
  std::error_code ignored;
  return fs::exists(shard + "_stats.json", ignored) && (is_folder(shard) || fs::exists(shard + ".tfrecord", ignored));
}

/// Calls visit(name, problem) for each file under `name` and each folder that has a problem, until it returns false.
template <class Visit>
bool walk(const Path& root, const std::string& name, const Visit& visit) {
  std::error_code error;
  if (fs::is_symlink(root / name, error) && !fs::exists(root / name, error)) return visit(name, "it is a broken link");
  if (!is_folder(root / name)) return visit(name, "");
  std::vector<std::string> names;
  try {
    names = list_folder(root, name);
  } catch (const InputError& problem) {
    return visit(name, problem.what());
  }
  return std::ranges::all_of(names, [&](const std::string& inner) { return walk(root, inner, visit); });
}

}  // namespace

void for_each_file(const Path& folder, const std::function<void(const std::string& name)>& visit) {
  walk(folder, "", [&](const std::string& name, const std::string& problem) {
    if (problem.empty()) visit(name);
    return true;
  });
}

bool any_file(const Path& folder, const std::function<bool(const std::string& name)>& is_wanted) {
  return !walk(folder, "", [&](const std::string& name, const std::string& problem) {
    return !problem.empty() || !is_wanted(name);
  });
}

std::string folder_parts(const Path& folder) {
  std::vector<std::string> parts{""};
  for (bool opened = true; opened && parts.size() < kPartsWanted;) {
    opened = false;
    std::vector<std::string> finer;
    for (const std::string& part : parts) {
      try {
        if (finer.size() < kMaxPieces && is_folder(folder / part)) {
          std::ranges::move(list_folder(folder, part), std::back_inserter(finer));
          opened = true;
          continue;
        }
      } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the rank that walks this part reports it
      }
      finer.push_back(part);
    }
    parts = std::move(finer);
  }
  std::string joined;
  for (const std::string& part : parts) joined.append(part).push_back('\0');
  return joined;
}

int64_t count_files(const std::string& parts) {
  const int64_t count = std::ranges::count(parts, '\0');
  return count < int64_t{kPartsWanted} ? count : 0;
}

std::vector<Path> containers_in(const Path& folder) {
  std::vector<Path> containers;
  std::vector<Path> parquet;  // beside img2dataset's archives, these only describe the samples
  std::vector<Path> foreign;
  const bool no_image = walk(folder, "", [&](const std::string& name, const std::string& problem) {
    if (named_like_container(name)) containers.push_back(folder / name);
    if (name.ends_with(".parquet") && !is_download_record(folder / name)) parquet.push_back(folder / name);
    if (foreign.empty() && !name.ends_with(".json") && foreign_format(name, "")) foreign.push_back(folder / name);
    return !problem.empty() || !is_image(folder / name);
  });
  if (!no_image) return {};
  return !containers.empty() ? containers : (!parquet.empty() ? parquet : foreign);
}

void note_passed_over(const Source& source, const std::string& name) {
  static std::set<std::string> named;  // only the main thread reads sources
  const bool is_source = named_like_container(name) || name.ends_with(".parquet");
  if (!is_source || named.size() >= kMostPassedOverNamed || !named.insert(source.shown + name).second) {
    return;
  }
  log_from_any_rank(
      fmt::format("warning: {} in {} is passed over. To pack it, give it as a source of its own.", name, source.shown));
}

void read_folder(const Source& source, const ReadRequest& request, const Sink& sink) {
  const Path root = source.location;
  const std::string top_label = source_stem(root);
  const bool is_auto = request.labels.kind() == LabelRule::Kind::kAuto;
  if (is_auto) request.say("a class is the folder that holds the image");
  if (request.captions.wanted) request.say("a caption is what the image's .txt file holds");
  const Partition pieces(std::ranges::count(source.parts, '\0'), kMaxPieces);
  for (int64_t part = 0, begin = 0; part < pieces.total(); ++part) {
    const std::string_view part_name = source.parts.c_str() + begin;
    begin += std::ssize(part_name) + 1;
    const int64_t piece = pieces.total() > kMaxPieces ? pieces.owner(part) : part;
    if (!request.takes(piece)) continue;
    walk(root, std::string(part_name), [&](const std::string& name, const std::string& problem) {
      if (problem.empty() && !is_image(root / name)) {
        if (!is_download_record(root / name)) note_passed_over(source, name);
        if (is_auto) request.unused_label_files.see(source.shown, name, [&] { return read_image_file(root / name); });
        return true;
      }
      RawSample sample{.piece = piece, .name = normal_name(name), .label_is_folder = true, .problem = problem};
      sample.label = folder_part(sample.name).empty() ? top_label : folder_part(sample.name);
      sample.progress = static_cast<double>(part) / static_cast<double>(pieces.total());
      sample.file_stamp = file_stamp(root / name);
      try {
        if (problem.empty() && request.captions.wanted) sample.caption = caption_beside(root / name, request.captions);
        if (problem.empty() && request.labels.uses_file()) {
          sample.label = request.labels.label_beside(root / name);
          sample.label_is_folder = false;
        }
        if (problem.empty() && !request.names_only) sample.bytes = read_image_file(root / name);
      } catch (const InputError& error) {
        sample.problem = error.what();
      }
      sink(std::move(sample));
      return true;
    });
  }
}

}  // namespace throng::pack
