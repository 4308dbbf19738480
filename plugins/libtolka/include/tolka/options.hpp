// Options for the C++ API, which become the JSON that the C API takes.
#ifndef TOLKA_OPTIONS_HPP
#define TOLKA_OPTIONS_HPP

#include <cmath>
#include <initializer_list>
#include <limits>
#include <locale>
#include <map>
#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace tolka {

// A number, a bool or a string, or a std::vector or std::map of them.
class Value {
 public:
  Value(const char *text) : json_(text ? quoted(text) : "null") {}
  Value(std::string_view text) : json_(quoted(text)) {}
  Value(const std::string &text) : json_(quoted(text)) {}

  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Value(T number) {
    std::ostringstream out;
    out.imbue(std::locale::classic());  // The program's own may write a decimal comma.
    out.precision(std::numeric_limits<T>::max_digits10);
    if constexpr (std::is_same_v<T, bool>)
      out << (number ? "true" : "false");
    else if (std::isnan(number))
      out << "NaN";
    else if (std::isinf(number))
      out << (number > 0 ? "Infinity" : "-Infinity");
    else
      out << +number;
    json_ = out.str();
  }

  template <class T>
  Value(const std::vector<T> &items) {
    for (const auto &item : items) json_ += (json_.empty() ? "" : ",") + Value(item).json_;
    json_ = "[" + json_ + "]";
  }

  template <class T>
  Value(const std::map<std::string, T> &fields) {
    for (const auto &[name, value] : fields)
      json_ += (json_.empty() ? "" : ",") + quoted(name) + ":" + Value(value).json_;
    json_ = "{" + json_ + "}";
  }

  const std::string &json() const noexcept { return json_; }

 private:
  static std::string quoted(std::string_view text) {
    static constexpr char digits[] = "0123456789abcdef";
    std::string out = "\"";
    for (char letter : text) {
      const auto byte = static_cast<unsigned char>(letter);
      if (byte < 0x20 || letter == '"' || letter == '\\')
        out += {'\\', 'u', '0', '0', digits[byte >> 4], digits[byte & 15]};
      else
        out += letter;
    }
    return out + '"';
  }

  std::string json_;
};

// The text API's keyword arguments: {{"target", "de"}, {"beam_size", 4}}.
class Options {
 public:
  Options() = default;
  Options(std::initializer_list<std::pair<std::string, Value>> values) {
    for (const auto &[name, value] : values) set(name, value);
  }

  Options &set(std::string name, Value value) {
    values_.insert_or_assign(std::move(name), std::move(value));
    return *this;
  }

  std::string json() const { return Value(values_).json(); }

 private:
  std::map<std::string, Value> values_;
};

}  // namespace tolka

#endif
