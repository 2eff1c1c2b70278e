#include "eval/embed/image_sources.hpp"

#include <algorithm>
#include <utility>

#include "core/activity.hpp"
#include "data/pack/bookmarks.hpp"
#include "data/pack/intake.hpp"
#include "data/pack/sources/password.hpp"
#include "data/pack/survey.hpp"

namespace throng {
namespace {

namespace fs = std::filesystem;
using pack::Source;
using pack::SourceKind;

constexpr int64_t kRowsInPiece = 1024;

/// A damaged file that is named like an image counts too, so that it is refused as one.
bool is_image_file(const Path& path) {
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return false;
  return named_like_image(path.filename().string()) ||
         image_format(as_bytes(PlainFile(path).read(0, kImageSignatureBytes))) != ImageFormat::kNone;
}

/// A single file is read as its folder would be if it held nothing else.
Source single_file(const Path& path, int argument) {
  Source source{SourceKind::kFolder, folder_of(path).string(), argument, path.filename().string() + '\0'};
  source.shown = path.string();
  source.size = 1;
  return source;
}

std::string absolute_text(const Path& path) {
  return path.empty() ? "" : fs::absolute(path).lexically_normal().string();
}

}  // namespace

ImageSources::ImageSources(pack::Options options, std::string password, const Communicator& ranks)
    : options_(std::move(options)), password_(std::move(password)), ranks_(ranks), labels_(options_.label_from) {
  std::string flags;
  ranks.agree_on_root([&] {
    for (const std::string& argument : options_.sources) flags.push_back(is_image_file(argument) ? 1 : 0);
  });
  flags = ranks.broadcast(flags);
  is_single_.assign(flags.begin(), flags.end());

  pack::Options others = options_;
  others.sources.clear();
  std::vector<int> arguments;  // [others.sources] where each stands among all
  for (int argument = 0; argument < std::ssize(is_single_); ++argument) {
    if (is_single_[argument]) continue;
    others.sources.push_back(options_.sources[argument]);
    arguments.push_back(argument);
  }
  sources_ = pack::agree_on_sources(others, ranks);
  const Range mine = Partition(std::ssize(sources_), ranks.size())[ranks.rank()];
  ranks.agree([&] {
    for (int64_t index = mine.begin; index < mine.end; ++index) pack::check_password(sources_[index], password_);
  });
  for (Source& source : sources_) source.argument = arguments[source.argument];
  for (int argument = 0; argument < std::ssize(is_single_); ++argument) {
    if (is_single_[argument]) sources_.push_back(single_file(options_.sources[argument], argument));
  }
  std::ranges::stable_sort(sources_, {}, &Source::argument);
}

void ImageSources::introduce() const {
  ranks_.agree_on_root([this] {
    std::vector<Source> others = sources_;
    std::erase_if(others, [this](const Source& source) { return is_single_[source.argument]; });
    pack::introduce_sources({options_, others, password_, labels_, unused_label_files_, ranks_, 1});
  });
  unused_label_files_.has_warned = ranks_.all_reduce(unused_label_files_.has_warned ? 1 : 0, Reduction::kMax) > 0;
}

bool ImageSources::has_command() const { return std::ranges::count(sources_, SourceKind::kCommand, &Source::kind) > 0; }

ImageOrigin ImageSources::origin() const {
  ImageOrigin origin{.list_root = absolute_text(options_.lists.root)};
  for (const Source& source : sources_) {
    const std::string& path = is_single_[source.argument] ? source.shown : source.location;
    origin.sources.push_back(source.kind == SourceKind::kCommand ? "" : absolute_text(path));
  }
  return origin;
}

std::string ImageSources::stored_name(int64_t source, const std::string& name) const {
  return pack::stored_name(sources_, source, name);
}

std::string ImageSources::name_prefix(int64_t source, bool among_others) const {
  return among_others ? pack::stored_name({sources_[source], Source()}, 0, "") : stored_name(source, "");
}

std::string ImageSources::shown_name(int64_t source, const std::string& name) const {
  const Source& from = sources_[source];
  if (is_single_[from.argument] || name.empty()) return from.shown;
  if (from.kind == SourceKind::kFolder) return (Path(from.location) / name).string();
  return fmt::format("{}, {}", from.shown, name);
}

void ImageSources::read(int64_t source, const std::function<bool(int64_t)>& takes, bool names_only,
                        const pack::Sink& sink) const {
  pack::read_source(sources_[source],
                    {takes, names_only, [] { return false; }, password_, options_.lists, labels_, unused_label_files_,
                     [](const std::string& /*how*/) {}},
                    sink);
}

void ImageSources::read_share(const std::function<void(SourceImage&&)>& visit) const {
  for (const pack::Task& task : pack::deal_tasks(sources_, {}, ranks_.rank(), ranks_.size())) {
    pack::Position next{task.source, -1, 0};
    const auto takes = [&](int64_t piece) { return task.buckets.contains(pack::bucket_of(piece)); };
    read(task.source, takes, /*names_only=*/false, [&](pack::RawSample&& sample) {
      if (sample.piece != next.piece) next = {task.source, sample.piece, 0};
      // An image of a packed set stands where it stood in that set's own source.
      const int64_t row = sample.stored ? sample.stored->source_row : -1;
      visit({row < 0 ? next : pack::Position{task.source, row / kRowsInPiece, row}, std::move(sample)});
      ++next.sample;
    });
  }
}

void ImageSources::read_named(int64_t source, const std::set<std::string>& names,
                              const std::function<void(const std::string&, Bytes)>& visit) const {
  const Source& from = sources_[source];
  if (names.empty() || from.kind == SourceKind::kCommand) return;
  if (from.kind == SourceKind::kFolder && !is_single_[from.argument]) {
    for (const std::string& name : names) {
      // The names come from a file, and a folder's own never lead out of it.
      if (name.starts_with('/') || ("/" + name).find("/../") != std::string::npos) continue;
      if (const Path path = locate(from.location, name); is_image_file(path)) {
        visit(name, as_bytes(read_image_file(path)));
      }
    }
    return;
  }
  std::set<int64_t> pieces;
  const auto all = [](int64_t /*piece*/) { return true; };
  read(source, all, /*names_only=*/true, [&](pack::RawSample&& sample) {
    if (names.contains(sample.name)) pieces.insert(sample.piece);
    beat();
  });
  if (pieces.empty()) return;
  const auto is_wanted = [&](int64_t piece) { return pieces.contains(piece); };
  read(source, is_wanted, /*names_only=*/false, [&](pack::RawSample&& sample) {
    if (sample.problem.empty() && names.contains(sample.name)) visit(sample.name, as_bytes(sample.bytes));
  });
}

}  // namespace throng
