#include <fmt/ranges.h>

#include "app/command.hpp"
#include "core/code_points.hpp"
#include "core/files.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "formats/text/tokenizer.hpp"
#include "weights/model_file.hpp"

namespace throng {
namespace {

constexpr int64_t kMostFileBytes = 64 * kMiB;

std::vector<std::string> read_lines(const Path& path) {
  std::string text = decode_text(read_file(path, "the file of texts", kMostFileBytes));
  text.erase(text.find_last_not_of(" \t\n") + 1);  // blank lines at the end are no texts
  if (text.empty()) throw InputError("{} is empty. Give --file a text on each line.", path.string());
  if (text.find('\0') != std::string::npos) {
    throw InputError("{} is not a text file: it has zero bytes. Give --file a text on each line.", path.string());
  }
  std::vector<std::string> lines;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size());
    lines.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return lines;
}

Result describe_tokens(const Tokenizer& tokenizer, const std::vector<std::string>& texts) {
  Result result;
  nlohmann::json all_ids = nlohmann::json::array();
  std::vector<size_t> cut;
  int64_t longest = 0;
  std::vector<int64_t> row(tokenizer.context());
  for (size_t i = 0; i < texts.size(); ++i) {
    const Tokenizer::Encoded encoded = tokenizer.encode(texts[i], row);
    const std::vector<int64_t> ids(row.begin(), row.begin() + encoded.tokens);
    if (encoded.was_cut) cut.push_back(i);
    longest = std::max(longest, encoded.tokens);
    all_ids.push_back(ids);
    result.text += fmt::format("{}{}\n", fmt::join(ids, " "), encoded.was_cut ? " (cut)" : "");
  }
  result.text += fmt::format("Texts: {}. Most tokens: {}. Cut to the context of {}: {}.\n", texts.size(), longest,
                             tokenizer.context(), cut.size());
  result.json = {{"texts", texts.size()},
                 {"cut", cut.size()},
                 {"cut_texts", cut},
                 {"most_tokens", longest},
                 {"context", tokenizer.context()},
                 {"vocabulary", tokenizer.vocabulary()}};
  result.json["ids"] = std::move(all_ids);
  return result;
}

class Tokenize final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add_texts("texts", texts_, "The texts, each in quotes");
    arguments.add("--model", model_, "A model of two towers: a .pt2, a checkpoint or a run folder").required().path();
    arguments.add("--file", file_, "A file with a text on each line").path();
  }

  Result run(const Context& context) override {
    Result result;
    context.world.agree_on_root([&] {
      const std::vector<std::string> texts = chosen_texts();
      const Model model = read_model(model_, {.pooling_setting = ""});
      const std::optional<TextSide>& text_side = model.tower->text;
      if (!text_side) {
        throw InputError(
            "{} has no text tower, and so no tokenizer. Give --model one from `throng-import open_clip:NAME`.", model_);
      }
      result = describe_tokens(*text_side->tokenizer, texts);
    });
    return result;
  }

 private:
  std::vector<std::string> chosen_texts() const {
    if (texts_.empty() && file_.empty()) throw InputError("there is nothing to tokenise. Give texts, or --file.");
    if (!texts_.empty() && !file_.empty()) throw InputError("both texts and --file are given. Leave one out.");
    for (size_t i = 0; i < texts_.size(); ++i) {
      if (valid_utf8(texts_[i]) != texts_[i]) {
        throw InputError("text {} is not UTF-8. Set the terminal to UTF-8, or give the texts with --file.", i + 1);
      }
    }
    return file_.empty() ? texts_ : read_lines(file_);
  }

  std::string model_;
  std::string file_;
  std::vector<std::string> texts_;
};

const Registration<Tokenize> kTokenize({"tokenize", "Print the token ids of texts, and count those that are too long",
                                        "throng tokenize --model clip.pt2 \"a photo of a cat\"", false});

}  // namespace
}  // namespace throng
