// Images that are not packed: whatever `pack` reads, and single image files.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "data/pack/manifest.hpp"
#include "data/pack/pack.hpp"
#include "data/sorting/record_sorter.hpp"
#include "eval/embed/provenance.hpp"

namespace throng {

/// A sample with its place in the order of the sources.
struct SourceImage {
  pack::Position position;
  pack::RawSample sample;
};

inline SortKey sort_key(const pack::Position& position) {
  return {static_cast<uint64_t>(position.source), static_cast<uint64_t>(position.piece),
          static_cast<uint64_t>(position.sample)};
}

class ImageSources {
 public:
  /// Of `options` it takes the sources and what concerns labels and lists. `password` is of encrypted zips. `ranks`
  /// must outlive it. Collective.
  ImageSources(pack::Options options, std::string password, const Communicator& ranks);

  /// Logs how the sources are understood. Collective.
  void introduce() const;

  const pack::Options& options() const { return options_; }
  const std::vector<pack::Source>& all() const { return sources_; }
  /// A command's output can be read only once.
  bool has_command() const;
  ImageOrigin origin() const;

  /// Whether the source is one image file.
  bool is_single(int64_t source) const { return is_single_[sources_[source].argument] != 0; }
  /// The name that `pack` gives the image `name` of source number `source`.
  std::string stored_name(int64_t source, const std::string& name) const;
  /// What such names start with. `among_others` says that these are only some of the sources that were named together.
  std::string name_prefix(int64_t source, bool among_others) const;
  /// A name as a user would find it: a file's path, or "faces.zip, a/1.jpg".
  std::string shown_name(int64_t source, const std::string& name) const;

  /// Visits this rank's share of the samples, bad ones too. It does not communicate.
  void read_share(const std::function<void(SourceImage&&)>& visit) const;
  /// Visits those of `names` that a source holds and that can be read, on this rank alone. It runs no command.
  void read_named(int64_t source, const std::set<std::string>& names,
                  const std::function<void(const std::string& name, Bytes bytes)>& visit) const;

 private:
  void read(int64_t source, const std::function<bool(int64_t piece)>& takes, bool names_only,
            const pack::Sink& sink) const;

  pack::Options options_;
  std::string password_;
  const Communicator& ranks_;
  pack::LabelRule labels_;
  std::vector<char> is_single_;  ///< [options.sources] whether the argument is one image file
  std::vector<pack::Source> sources_;
  mutable pack::UnusedLabelFiles unused_label_files_;  ///< only so that its warning comes once
};

}  // namespace throng
