// Continues a prompt, and shows the text as it is written.
#include <iostream>
#include <tolka/tolka.hpp>

int main(int argc, char **argv) try {
  if (argc != 3) {
    std::cerr << "Usage: generate MODEL PROMPT\n";
    return 2;
  }
  const tolka::Model model(argv[1]);
  model.generate(argv[2], {{"max_tokens", 40}}, [](std::string_view piece) {
    return static_cast<bool>(std::cout << piece << std::flush);
  });
  std::cout << '\n';
} catch (const tolka::Error &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
