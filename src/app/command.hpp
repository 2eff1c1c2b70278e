// What a command is. Each has a file in this folder, and registers itself there.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "core/error.hpp"
#include "io/io_queue.hpp"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace throng {

/// Option and Arguments wrap CLI11, so that its large header is compiled once.
class Option {
 public:
  explicit Option(CLI::Option* option) : option_(option) {}
  Option required();
  Option one_of(const std::vector<std::string>& choices);
  Option between(double low, double high);
  Option at_least(double low);
  /// For a list: the option is given again for each value, and leaves the next word alone.
  Option repeated();
  /// Expands `~` and `${VAR}`, as a deck does.
  Option path();

 private:
  CLI::Option* option_;
};

class Arguments {
 public:
  explicit Arguments(CLI::App* app) : app_(app) {}
  /// A name without dashes is positional. `value`'s present content is the default.
  Option add(const std::string& name, std::string& value, const std::string& help);
  Option add(const std::string& name, int64_t& value, const std::string& help);
  Option add(const std::string& name, double& value, const std::string& help);
  Option add(const std::string& name, std::vector<std::string>& values, const std::string& help);
  /// These two take one argument, with commas between its numbers.
  Option add(const std::string& name, std::vector<double>& values, const std::string& help);
  Option add(const std::string& name, std::vector<int64_t>& values, const std::string& help);
  /// For prose, one value at a time. add() would take "[photo, 1920]" for a list of two.
  void add_texts(const std::string& name, std::vector<std::string>& texts, const std::string& help);
  void flag(const std::string& name, bool& value, const std::string& help);

 private:
  CLI::App* app_;
};

/// What the program has set up for a command.
struct Context {
  const Communicator& world;
  Device device;  ///< the host, for a command that does not compute
  IoQueue& io;
};

/// What a command has to say. Rank 0's is printed on standard output.
struct Result {
  nlohmann::json json;  ///< with --json
  std::string text;     ///< without
  ExitStatus status = ExitStatus::kDone;
};

class Command {
 public:
  virtual ~Command() = default;
  virtual void declare(Arguments& arguments) = 0;
  /// Runs on every rank.
  virtual Result run(const Context& context) = 0;
};

struct CommandInfo {
  std::string name;  ///< "bench head" is a subcommand of "bench"
  std::string summary;
  std::string example;
  bool computes = true;  ///< false if it needs no GPU, and so runs on a login node
};

struct RegisteredCommand {
  CommandInfo info;
  std::unique_ptr<Command> command;
};

std::vector<RegisteredCommand>& registered_commands();

/// A command's file holds one of these, at namespace scope.
template <class SomeCommand>
struct Registration {
  explicit Registration(CommandInfo info) {
    registered_commands().push_back({std::move(info), std::make_unique<SomeCommand>()});
  }
};

}  // namespace throng
