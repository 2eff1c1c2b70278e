// tokenizing_program DEFINITION TEXTS.json prints, as JSON, the row of tokens of each text in a JSON list, and the
// processor time that they took. It lets a test try any text and any tokenizer without importing a model for each.
#include <ctime>
#include <iostream>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/files.hpp"
#include "formats/text/tokenizer.hpp"

namespace {

double processor_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

}  // namespace

int main(int argc, char** argv) try {
  using namespace throng;
  if (argc != 3) throw InputError("usage: tokenizing_program DEFINITION TEXTS.json");
  const std::vector<std::string> texts = nlohmann::json::parse(read_file(argv[2], "the texts"));
  const double loading = processor_seconds();
  const Tokenizer tokenizer(read_file(argv[1], "the definition"), argv[1]);
  nlohmann::json result{{"load_seconds", processor_seconds() - loading}, {"vocabulary", tokenizer.vocabulary()}};

  std::vector<std::vector<int64_t>> rows(texts.size(), std::vector<int64_t>(tokenizer.context(), -1));
  std::vector<int64_t> tokens;
  std::vector<bool> was_cut;
  const double encoding = processor_seconds();
  for (size_t i = 0; i < texts.size(); ++i) {
    const Tokenizer::Encoded encoded = tokenizer.encode(texts[i], rows[i]);
    tokens.push_back(encoded.tokens);
    was_cut.push_back(encoded.was_cut);
  }
  result["seconds"] = processor_seconds() - encoding;
  result["rows"] = rows;
  result["tokens"] = tokens;
  result["was_cut"] = was_cut;
  std::cout << result << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return static_cast<int>(throng::status_of(error));
}
