// Translates standard input. An empty line ends a batch, which is answered at once.
#include <iostream>
#include <tolka/tolka.hpp>

int main(int argc, char **argv) try {
  if (argc != 4) {
    std::cerr << "Usage: translate MODEL FROM TO < LINES\n";
    return 2;
  }
  const tolka::Model model(argv[1]);
  const tolka::Options options{{"source", argv[2]}, {"target", argv[3]}, {"beam_size", 4}};
  while (std::cin) {
    tolka::Texts lines;
    for (std::string line; std::getline(std::cin, line) && !line.empty();) lines.push_back(line);
    for (const auto &translation : model.translate(lines, options))
      std::cout << translation << '\n';
    std::cout << std::flush;
  }
} catch (const tolka::Error &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
