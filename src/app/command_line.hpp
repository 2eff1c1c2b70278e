// From the program's arguments to a command.
#pragma once

#include <string>

#include "app/command.hpp"

namespace throng {

struct Invocation {
  const RegisteredCommand* chosen = nullptr;  ///< null when the user asked for help or the version
  bool json = false;
  std::string help;
};

/// Throws an InputError for wrong usage.
Invocation parse_command_line(int argc, const char* const* argv);

}  // namespace throng
