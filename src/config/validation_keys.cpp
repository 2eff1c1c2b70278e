#include "config/sections.hpp"
#include "core/error.hpp"

namespace throng {

void declare_validation_keys(KeyTable& table, Deck& deck) {
  ValidationSettings& validation = deck.validation;
  // Scoring changes nothing in a run, so all of these may change when it is resumed.
  table
      .paths("validation.pairs", validation.pairs,
             "Verification sets to score during training: insightface's `.bin`, or a `pairs.txt`.")
      .operational();
  table
      .paths("validation.images", validation.images,
             "The folder or archive that a `pairs.txt` refers to: one for all sets, or one for each.")
      .operational();
  table
      .paths("validation.retrieval", validation.retrieval,
             "Packed data sets whose images are searched against each other during training.")
      .operational();
  table
      .paths("validation.queries", validation.queries,
             "Packed data sets whose images are [searched for in a gallery](retrieval.md#during-training) during "
             "training. Classes are matched by name.")
      .operational();
  table
      .paths("validation.gallery", validation.gallery,
             "The packed data set in which `validation.queries` are searched for: one for all, or one for each.")
      .operational();
  table
      .texts("validation.cameras", validation.cameras,
             "Leave matches from a query's own camera out. Cameras are read from the images' names: `market`, "
             "`msmt17`, `name:REGEX` or `none`. One for all sets, or one for each of `validation.retrieval` and then "
             "of `validation.queries`.")
      .operational();
  table
      .text("validation.junk", validation.junk,
            "The class that is in no ranking, or `none`. `auto` is -1 in a set that has cameras.")
      .operational();
  table
      .text("validation.distractors", validation.distractors,
            "The class whose images match nothing, or `none`. `auto` is 0000 in a set with `market` cameras.")
      .operational();
  table
      .paths("validation.classification", validation.classification,
             "Packed data sets of the training set's classes, scored by top-1 and top-5 accuracy during training.")
      .operational();
  table
      .paths("validation.captions", validation.captions,
             "Packed data sets with captions, in which [each image looks for its caption and each caption for its "
             "image](zero-shot.md#during-training) during training.")
      .operational();
  table
      .flag("validation.flip_retrieval", validation.flip_retrieval,
            "Add the mirrored image's embedding in retrieval sets, queries and galleries, as pair sets always do.")
      .operational();
  table
      .integer("validation.every_steps", validation.every_steps, Bounds::at_least(0),
               "Steps between scorings; 0 scores after each epoch. The run's last step is always scored.")
      .operational();
  table
      .text("validation.best_by", validation.best_by,
            "[The metric that picks `best.h5`](evaluation.md#the-best-checkpoint), as `MAP@R`, or one set's, as "
            "`lfw/accuracy`. By default the mean of the sets' accuracy, R@1, top-1 and `image_to_text_R@1`.")
      .operational();
}

void resolve_validation_keys(Deck& deck) {
  const ValidationSettings& validation = deck.validation;
  if (validation.images.size() > 1 && validation.images.size() != validation.pairs.size()) {
    deck.refuse("validation.images", fmt::format("has {} entries for {} pair sets. Give one for all, or one for each.",
                                                 validation.images.size(), validation.pairs.size()));
  }
  if (!validation.queries.empty() && validation.gallery.empty()) {
    deck.refuse("validation.queries",
                "needs validation.gallery. To search a set against itself, name it in validation.retrieval.");
  }
  if (validation.queries.empty() && !validation.gallery.empty()) {
    deck.refuse("validation.gallery", "has nothing to be searched for. Give validation.queries, or remove the key.");
  }
  if (validation.gallery.size() > 1 && validation.gallery.size() != validation.queries.size()) {
    deck.refuse("validation.gallery",
                fmt::format("has {} entries for {} sets of queries. Give one for all, or one for each.",
                            validation.gallery.size(), validation.queries.size()));
  }
  const size_t searched = validation.retrieval.size() + validation.queries.size();
  if (validation.cameras.size() > 1 && validation.cameras.size() != searched) {
    deck.refuse("validation.cameras", fmt::format("has {} entries for {} sets in validation.retrieval and "
                                                  "validation.queries. Give one for all, or one for each.",
                                                  validation.cameras.size(), searched));
  }
}

}  // namespace throng
