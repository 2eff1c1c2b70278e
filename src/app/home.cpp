#include "app/home.hpp"

#include "app/command.hpp"
#include "core/log.hpp"

namespace throng {
namespace {

namespace fs = std::filesystem;

class Home final : public Command {
 public:
  void declare(Arguments& /*arguments*/) override {}

  Result run(const Context& /*context*/) override {
    const std::string folder = home_folder().string();
    if (folder.empty()) throw Error("the program was moved without its share/throng folder. Install it again.");
    return {{{"home", folder}}, folder};
  }
};

const Registration<Home> registration({.name = "home",
                                       .summary = "Print the folder that holds the decks, job scripts and docs",
                                       .example = "sbatch \"$(throng home)/jobscripts/webface42m.sh\"",
                                       .computes = false});

}  // namespace

Path home_folder() {
  std::error_code ignored;
  const Path bin = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  const Path pointer = bin / ".throng-home";
  const Path folder =
      fs::exists(pointer, ignored) ? Path(read_file(pointer, "the checkout's address")) : bin / THRONG_HOME_FROM_BIN;
  return fs::canonical(folder, ignored);
}

Path find_deck(const Path& name) {
  std::error_code ignored;
  if (fs::exists(name, ignored) || (name.has_parent_path() && name.parent_path() != "inputs")) return name;
  const Path home = home_folder();
  Path deck = home / "inputs" / name.filename();
  if (!deck.has_extension()) deck += ".toml";
  if (home.empty() || !fs::is_regular_file(deck, ignored)) return name;
  log_info("using the deck {}", deck.string());
  return deck;
}

}  // namespace throng
