// Writes a vector for each text. The texts are submitted at once, as futures.
#include <iostream>
#include <tolka/tolka.hpp>

int main(int argc, char **argv) try {
  if (argc < 3) {
    std::cerr << "Usage: embed MODEL TEXT...\n";
    return 2;
  }
  const tolka::Model model(argv[1]);
  std::vector<std::future<std::vector<std::vector<float>>>> pending;
  for (int index = 2; index < argc; ++index) pending.push_back(model.embed_async({argv[index]}));
  for (auto &future : pending) {
    const auto vectors = future.get();
    for (float value : vectors.front()) std::cout << value << ' ';
    std::cout << '\n';
  }
} catch (const tolka::Error &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
