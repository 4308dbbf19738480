// Shows the log-probability that a language model gives each token of a text.
#include <iostream>
#include <tolka/tolka.hpp>

int main(int argc, char **argv) try {
  if (argc != 3) {
    std::cerr << "Usage: score MODEL TEXT\n";
    return 2;
  }
  const tolka::Model model(argv[1]);
  const tolka::Score score = model.score({argv[2]}).front();
  for (size_t index = 0; index < score.tokens.size(); ++index)
    std::cout << score.log_probs[index] << '\t' << score.tokens[index] << '\n';
} catch (const tolka::Error &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
