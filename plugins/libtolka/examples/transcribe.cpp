// Writes each segment of a recording, with its times.
#include <iostream>
#include <tolka/tolka.hpp>

int main(int argc, char **argv) try {
  if (argc != 3) {
    std::cerr << "Usage: transcribe MODEL AUDIO\n";
    return 2;
  }
  const tolka::Model model(argv[1]);
  const tolka::Transcript transcript = model.transcribe_file(argv[2]);
  for (const auto &segment : transcript.segments)
    std::cout << segment.start << '\t' << segment.end << '\t' << segment.text << '\n';
} catch (const tolka::Error &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
