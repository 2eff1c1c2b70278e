#include "app/command_line.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <regex>
#include <sstream>

#include "core/files.hpp"
#include "core/host.hpp"
#include "core/text.hpp"

namespace throng {
namespace {

const std::map<std::string, std::string> kGroups{{"bench", "Time one part of Throng"}};

CLI::App* add_command(CLI::App& program, const CommandInfo& info) {
  const size_t space = info.name.find(' ');
  if (space == std::string::npos) return program.add_subcommand(info.name, info.summary);
  const std::string group = info.name.substr(0, space);
  const auto existing = program.get_subcommands([&](CLI::App* app) { return app->get_name() == group; });
  CLI::App* parent = existing.empty() ? program.add_subcommand(group, kGroups.at(group))
                                            ->require_subcommand(1)
                                            ->footer("Example:\n  " + info.example)
                                      : existing.front();
  return parent->add_subcommand(info.name.substr(space + 1), info.summary);
}

/// CLI11's complaint, with the nearest valid word where one was not understood.
std::string usage_error(CLI::App& program, const CLI::ParseError& error) {
  CLI::App* deepest = &program;
  std::string name = "throng";
  while (!deepest->get_subcommands().empty()) name += " " + (deepest = deepest->get_subcommands().front())->get_name();

  std::string message = error.what();
  if (const std::vector<std::string> extras = program.remaining(true); !extras.empty()) {
    std::vector<std::string> words;
    for (const CLI::App* command : deepest->get_subcommands(nullptr)) words.push_back(command->get_name());
    for (const CLI::Option* option : deepest->get_options()) {
      for (const std::string& word : option->get_lnames()) words.push_back("--" + word);
    }
    // The value of an unknown option is not shown: it may be a password.
    const std::string& extra = extras.front();
    const std::string word = extra.starts_with("--") ? extra.substr(0, extra.find('=')) : extra;
    message = fmt::format("`{}` does not take \"{}\". Did you mean {}?", name, word, nearest(word, words));
  }
  return fmt::format("{}{} See `{} --help`.", message, message.ends_with('?') || message.ends_with('.') ? "" : ".",
                     name);
}

/// CLI11 would read 010 as octal.
std::string without_leading_zeros(std::string number) {
  while (number.size() > 1 && number[0] == '0' && number[1] >= '0' && number[1] <= '9') number.erase(0, 1);
  return number;
}

/// CLI11 drops every comma, so it would read 0,5 as 5.
std::string fault_in_decimal(const std::string& number) {
  if (number.find(',') == std::string::npos) return "";
  return fmt::format("{} has a comma. Write a decimal point, as in 0.5, and nothing between thousands", number);
}

std::string fault_in_whole_number(const std::string& number) {
  static const std::regex kGroupedInThousands("[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+");
  if (number.find(',') == std::string::npos || std::regex_match(number, kGroupedInThousands)) return "";
  return fmt::format("{} must be one whole number", number);
}

/// What is wrong with one number of a list, or nothing.
std::string fault_in_list(const std::string& number) {
  if (number.size() > 1 && number[0] == '0') {
    return fmt::format("{} starts with a zero. Commas separate the numbers here, so write 1024 and not 1,024", number);
  }
  if (trim(number).find(' ') == std::string_view::npos) return "";
  return fmt::format("\"{}\" needs commas between its numbers, as in 8,64,512", number);
}

}  // namespace

std::vector<RegisteredCommand>& registered_commands() {
  static std::vector<RegisteredCommand> commands;
  return commands;
}

Option Option::required() { return Option(option_->required()->default_str("")); }

Option Option::one_of(const std::vector<std::string>& choices) {
  return Option(option_->check(CLI::IsMember(choices)));
}

Option Option::between(double low, double high) {
  const std::string range = std::isinf(high) ? fmt::format("at least {}", low) : fmt::format("in [{}, {}]", low, high);
  return Option(option_->check([low, high, range](const std::string& text) {
    double value = 0;
    const bool valid = CLI::detail::lexical_cast(text, value) && std::isfinite(value) && low <= value && value <= high;
    return valid ? std::string() : fmt::format("{} must be a number, {}", text, range);
  }));
}

Option Option::at_least(double low) { return between(low, std::numeric_limits<double>::infinity()); }

// An option that expects several values would also split "[a,b]" into two.
Option Option::repeated() { return Option(option_->expected(1)->allow_extra_args(false)->take_all()); }

Option Option::path() {
  return Option(option_->type_name("PATH")->transform(
      [name = option_->get_name()](const std::string& text) { return expand_path(text, name); }));
}

Option Arguments::add(const std::string& name, std::string& value, const std::string& help) {
  return Option(app_->add_option(name, value, help)->capture_default_str());
}

Option Arguments::add(const std::string& name, int64_t& value, const std::string& help) {
  return Option(app_->add_option(name, value, help)
                    ->transform(without_leading_zeros)
                    ->check(fault_in_whole_number)
                    ->capture_default_str());
}

Option Arguments::add(const std::string& name, double& value, const std::string& help) {
  return Option(app_->add_option(name, value, help)->check(fault_in_decimal)->capture_default_str());
}

Option Arguments::add(const std::string& name, std::vector<std::string>& values, const std::string& help) {
  return Option(app_->add_option(name, values, help));
}

Option Arguments::add(const std::string& name, std::vector<int64_t>& values, const std::string& help) {
  return Option(app_->add_option(name, values, help)
                    ->delimiter(',')
                    ->allow_extra_args(false)
                    ->check(fault_in_list)
                    ->capture_default_str());
}

Option Arguments::add(const std::string& name, std::vector<double>& values, const std::string& help) {
  return Option(app_->add_option(name, values, help)->delimiter(',')->allow_extra_args(false));
}

void Arguments::add_texts(const std::string& name, std::vector<std::string>& texts, const std::string& help) {
  // CLI11 parses brackets in any option that takes several values. So this takes one, and is emptied for the next.
  const auto take = [app = app_, name, &texts](const CLI::results_t& values) {
    texts.push_back(values.front());
    app->get_option(name)->clear();
    return true;
  };
  app_->add_option(name, CLI::callback_t(take), help)->type_name("TEXT")->trigger_on_parse();
}

void Arguments::flag(const std::string& name, bool& value, const std::string& help) {
  app_->add_flag(name, value, help);
}

Invocation parse_command_line(int argc, const char* const* argv) {
  CLI::App program("Throng trains embedding models over millions of identities, and evaluates them.", "throng");
  program.set_version_flag("--version", "throng " + program_version());
  program.require_subcommand(1);
  program.footer("Example:\n  mpirun -n 2 throng train inputs/demo.toml data.train=data/mine");

  Invocation invocation;
  const std::string json_help = "Print the result as one JSON object";
  program.add_flag("--json", invocation.json, json_help);
  std::ranges::sort(registered_commands(), {}, [](const RegisteredCommand& entry) { return entry.info.name; });
  for (const RegisteredCommand& entry : registered_commands()) {
    CLI::App* command = add_command(program, entry.info);
    command->footer("Example:\n  " + entry.info.example);
    command->callback([&invocation, &entry] { invocation.chosen = &entry; });
    Arguments arguments(command);
    entry.command->declare(arguments);
    command->add_flag_callback("--json", [&invocation] { invocation.json = true; }, json_help);
  }

  try {
    program.parse(argc, argv);
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    program.exit(request, text, text);
    return {.help = text.str()};
  } catch (const CLI::ParseError& error) {
    throw InputError("{}", usage_error(program, error));
  }
  return invocation;
}

}  // namespace throng
