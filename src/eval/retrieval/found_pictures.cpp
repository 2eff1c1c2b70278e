#include "eval/retrieval/found_pictures.hpp"

#include <map>

#include "core/activity.hpp"
#include "data/dataset.hpp"
#include "data/load/stored_images.hpp"
#include "eval/pages/page.hpp"

namespace throng {
namespace {

class Finder {
 public:
  explicit Finder(const std::vector<WantedPicture>& wanted) {
    for (const auto& [name, row] : wanted) by_name_[name].by_row[row];
  }

  void look_in_dataset(const Path& folder, IoQueue& io) {
    const DatasetInfo dataset = open_dataset(folder);
    StoredImages images(dataset, io);
    for (int64_t image = 0; image < dataset.images; ++image, beat()) {
      const auto named = by_name_.find(images.name(image));
      if (named == by_name_.end()) continue;
      const std::string thumbnail = make_thumbnail(images.sample(image).bytes);
      named->second.see(thumbnail);
      const auto in_row = named->second.by_row.find(images.source_row(image));
      if (in_row != named->second.by_row.end()) in_row->second = thumbnail;
    }
  }

  /// `is_one_of_several` says that the embedded names start with their source's.
  void look_in_sources(const ImageSources& sources, bool is_one_of_several) {
    for (int64_t source = 0; source < std::ssize(sources.all()); ++source) {
      const std::string prefix = sources.name_prefix(source, is_one_of_several);
      std::set<std::string> names;
      for (auto at = by_name_.lower_bound(prefix); at != by_name_.end() && at->first.starts_with(prefix); ++at) {
        names.insert(at->first.substr(prefix.size()));
      }
      sources.read_named(source, names, [&](const std::string& name, Bytes bytes) {
        by_name_.at(prefix + name).see(make_thumbnail(bytes));
      });
    }
  }

  std::string thumbnail_of(const WantedPicture& wanted) const {
    const Named& named = by_name_.at(wanted.name);
    if (!named.is_ambiguous) return named.thumbnail;
    return named.by_row.at(wanted.row);
  }

 private:
  /// What has been found under one name.
  struct Named {
    std::string thumbnail;
    bool is_ambiguous = false;
    std::map<int64_t, std::string> by_row;

    void see(const std::string& another) {
      is_ambiguous = is_ambiguous || (!thumbnail.empty() && thumbnail != another);
      thumbnail = another;
    }
  };

  std::map<std::string, Named, std::less<>> by_name_;
};

}  // namespace

FoundPictures find_pictures(const ImageOrigin& origin, const std::vector<WantedPicture>& wanted,
                            const std::string& password, IoQueue& io) {
  const Communicator alone = Communicator::self();
  const bool has_several = origin.sources.size() > 1;
  Finder finder(wanted);
  FoundPictures found;
  for (const std::string& source : origin.sources) {
    std::error_code ignored;
    try {
      if (source.empty()) {
        found.problems.emplace_back("Images came from a command, which is not run again.");
      } else if (!std::filesystem::exists(source, ignored)) {
        found.problems.push_back(fmt::format("{} is gone.", source));
      } else if (!has_several && is_dataset(source)) {
        finder.look_in_dataset(source, io);
      } else {
        pack::Options options;
        options.sources = {source};
        options.label_from = "none";
        options.lists.root = origin.list_root;
        finder.look_in_sources(ImageSources(options, password, alone), has_several);
      }
    } catch (const Error& error) {
      found.problems.push_back(fmt::format("{} cannot be read: {}", source, error.what()));
    }
  }
  for (const WantedPicture& one : wanted) found.thumbnails.push_back(finder.thumbnail_of(one));
  return found;
}

}  // namespace throng
