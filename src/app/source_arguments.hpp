// The options with which `embed` and `search` read images that are not packed. They mean what they do for `pack`.
#pragma once

#include <string>
#include <vector>

#include "app/command.hpp"
#include "data/pack/pack.hpp"
#include "data/pack/sources/password.hpp"

namespace throng {

class SourceArguments {
 public:
  /// As the user gave them.
  std::vector<std::string> sources;

  void declare(Arguments& arguments) {
    arguments.add("--on-bad", on_bad_, "Whether bad images are refused or left out").one_of({"fail", "skip"});
    arguments.add("--password-file", options_.password_file, "A file or pipe that holds the password of encrypted zips")
        .path();
    arguments.add("--root", options_.lists.root, "Where a list's paths start, if not at the list").path();
  }

  void declare_labels(Arguments& arguments) {
    arguments.add("--label-from", options_.label_from, "Where a label is: folder, cls, json:KEY, name:REGEX or none");
    arguments.add("--label-column", options_.lists.label_column, "A list's label column, by name or from 1");
    arguments.add("--columns", options_.lists.columns, "What a list's columns hold, as in path,label,-");
  }

  /// With `~` and `${VAR}` expanded in paths. A command is left as it is, since it may hold a secret.
  pack::Options options() const {
    pack::Options options = options_;
    options.skip_bad = on_bad_ == "skip";
    for (const std::string& source : sources) {
      std::error_code ignored;
      const bool is_kept = pack::shown_argument(source) != source || std::filesystem::exists(source, ignored);
      options.sources.push_back(is_kept ? source : expand_path(source, "the source"));
    }
    return options;
  }

  /// Empty without --password-file. That may be a pipe, so call this once. Collective.
  std::string password(const Communicator& ranks) const {
    std::string text;
    if (!options_.password_file.empty())
      ranks.agree_on_root([&] { text = pack::read_password(options_.password_file); });
    return ranks.broadcast(std::move(text));
  }

 private:
  pack::Options options_;
  std::string on_bad_ = "fail";
};

}  // namespace throng
