// Tolka's C++17 API, a wrapper of tolka.h. docs/c-api.md is the guide.
#ifndef TOLKA_TOLKA_HPP
#define TOLKA_TOLKA_HPP

#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "options.hpp"
#include "tolka.h"

namespace tolka {

class Error : public std::runtime_error {
 public:
  Error(tolka_status status, const std::string &message)
      : std::runtime_error(message), status_(status) {}
  tolka_status status() const noexcept { return status_; }

 private:
  tolka_status status_;
};

struct Message {
  std::string role, content;
};

struct Score {
  std::vector<std::string> tokens;
  std::vector<float> log_probs;
};

struct Word {
  float start, end, probability;
  std::string text;
};

struct Segment {
  float start, end;
  std::string text;
  std::vector<Word> words;
};

struct Transcript {
  std::string text, language;
  std::vector<Segment> segments;
};

using Texts = std::vector<std::string>;

// Gets each piece of the output, and returns whether to go on. What it throws, the call throws.
using Callback = std::function<bool(std::string_view piece)>;

namespace detail {

using Node = const tolka_result *;
using Result = std::unique_ptr<tolka_result, void (*)(tolka_result *)>;

inline void check(tolka_status status) {
  if (status != TOLKA_OK) throw Error(status, tolka_last_error());
}

inline const char *path(const std::string &name) {
  if (name.find('\0') != std::string::npos)
    throw Error(TOLKA_INVALID_ARGUMENT, "A name or a path cannot hold a NUL");
  return name.c_str();
}

inline tolka_text view(std::string_view text) { return {text.data(), text.size()}; }

inline std::vector<tolka_text> views(const Texts &texts) {
  std::vector<tolka_text> all;
  for (const auto &text : texts) all.push_back(view(text));
  return all;
}

inline std::string text(Node node) {
  const tolka_text found = tolka_result_text(node);
  return {found.data, found.size};
}

inline std::vector<float> values(Node node) {
  size_t count = 0;
  const float *first = tolka_result_values(node, &count);
  return std::vector<float>(first, first + count);
}

template <class Read>
auto items(Node node, Read read) {
  std::vector<decltype(read(node))> all;
  for (size_t index = 0; index < tolka_result_count(node); ++index)
    all.push_back(read(tolka_result_item(node, index)));
  return all;
}

inline Score score(Node node) { return {items(node, text), values(node)}; }

inline Word word(Node node) {
  const auto numbers = values(node);
  return {numbers.at(0), numbers.at(1), numbers.at(2), text(node)};
}

inline Segment segment(Node node) {
  const auto times = values(node);
  return {times.at(0), times.at(1), text(node), items(node, word)};
}

inline Transcript transcript(Node node) {
  return {text(node), text(tolka_result_field(node, "language")), items(node, segment)};
}

// An exception must not unwind through Python's frames, so it waits here for the call's end.
struct Listener {
  const Callback &callback;
  std::exception_ptr thrown;

  static int hear(tolka_text piece, void *context) noexcept {
    auto &self = *static_cast<Listener *>(context);
    try {
      return !self.callback({piece.data, piece.size});
    } catch (...) {
      self.thrown = std::current_exception();
      return 1;
    }
  }
};

}  // namespace detail

// Copies share one loaded model, which is freed with the last of them. Failures throw Error.
class Model {
 public:
  explicit Model(const std::string &name, const Options &options = {}) {
    tolka_model *loaded = nullptr;
    detail::check(tolka_load(detail::path(name), options.json().c_str(), &loaded));
    model_.reset(loaded, tolka_model_free);
  }

  Texts translate(const Texts &texts, const Options &options = {}) const {
    const auto result =
        call(tolka_translate, detail::views(texts).data(), texts.size(), options.json().c_str());
    return detail::items(result.get(), detail::text);
  }

  std::string generate(std::string_view prompt, const Options &options = {},
                       const Callback &callback = {}) const {
    return write(callback, tolka_generate, detail::view(prompt), options.json().c_str());
  }

  std::string chat(const std::vector<Message> &messages, const Options &options = {},
                   const Callback &callback = {}) const {
    std::vector<tolka_message> views;
    for (const auto &message : messages)
      views.push_back({detail::view(message.role), detail::view(message.content)});
    return write(callback, tolka_chat, views.data(), views.size(), options.json().c_str());
  }

  std::vector<Score> score(const Texts &texts, const Options &options = {}) const {
    const auto result = call(tolka_score, detail::views(texts).data(), nullptr, texts.size(),
                             options.json().c_str());
    return detail::items(result.get(), detail::score);
  }

  std::vector<Score> score_translations(const Texts &texts, const Texts &translations,
                                        const Options &options = {}) const {
    if (texts.size() != translations.size())
      throw Error(TOLKA_INVALID_ARGUMENT, "There must be one translation for each text");
    const auto result =
        call(tolka_score, detail::views(texts).data(), detail::views(translations).data(),
             texts.size(), options.json().c_str());
    return detail::items(result.get(), detail::score);
  }

  std::vector<std::vector<float>> embed(const Texts &texts, const Options &options = {}) const {
    const auto result =
        call(tolka_embed, detail::views(texts).data(), texts.size(), options.json().c_str());
    return detail::items(result.get(), detail::values);
  }

  Transcript transcribe(const std::vector<float> &samples, const Options &options = {}) const {
    return detail::transcript(
        call(tolka_transcribe, samples.data(), samples.size(), options.json().c_str()).get());
  }

  Transcript transcribe_file(const std::string &path, const Options &options = {}) const {
    return detail::transcript(
        call(tolka_transcribe_file, detail::path(path), options.json().c_str()).get());
  }

  // Each of these runs its namesake on a new thread, which keeps the model and the arguments.

  std::future<Texts> translate_async(Texts texts, Options options = {}) const {
    return start(&Model::translate, texts, options);
  }
  std::future<std::string> generate_async(std::string prompt, Options options = {},
                                          Callback callback = {}) const {
    return start(&Model::generate, prompt, options, callback);
  }
  std::future<std::string> chat_async(std::vector<Message> messages, Options options = {},
                                      Callback callback = {}) const {
    return start(&Model::chat, messages, options, callback);
  }
  std::future<std::vector<Score>> score_async(Texts texts, Options options = {}) const {
    return start(&Model::score, texts, options);
  }
  std::future<std::vector<Score>> score_translations_async(Texts texts, Texts translations,
                                                           Options options = {}) const {
    return start(&Model::score_translations, texts, translations, options);
  }
  std::future<std::vector<std::vector<float>>> embed_async(Texts texts,
                                                           Options options = {}) const {
    return start(&Model::embed, texts, options);
  }
  std::future<Transcript> transcribe_async(std::vector<float> samples, Options options = {}) const {
    return start(&Model::transcribe, samples, options);
  }
  std::future<Transcript> transcribe_file_async(std::string path, Options options = {}) const {
    return start(&Model::transcribe_file, path, options);
  }

  // For calls to the C API. The model stays this object's.
  tolka_model *get() const noexcept { return model_.get(); }

 private:
  template <class Function, class... Arguments>
  detail::Result call(Function function, Arguments... arguments) const {
    tolka_result *result = nullptr;
    detail::check(function(get(), arguments..., &result));
    return {result, tolka_result_free};
  }

  template <class Function, class... Arguments>
  std::string write(const Callback &callback, Function function, Arguments... arguments) const {
    detail::Listener listener{callback, nullptr};
    const tolka_callback hear = callback ? detail::Listener::hear : nullptr;
    const auto result = call(function, arguments..., hear, &listener);
    if (listener.thrown) std::rethrow_exception(listener.thrown);
    return detail::text(result.get());
  }

  template <class Output, class... Parameters, class... Arguments>
  std::future<Output> start(Output (Model::*method)(Parameters...) const,
                            Arguments &...arguments) const {
    return std::async(std::launch::async, method, *this, std::move(arguments)...);
  }

  std::shared_ptr<tolka_model> model_;
};

}  // namespace tolka

#endif
