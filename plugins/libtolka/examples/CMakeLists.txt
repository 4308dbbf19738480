cmake_minimum_required(VERSION 3.18)
project(TolkaExamples LANGUAGES C CXX)

find_package(Tolka 1.1 REQUIRED)

add_executable(translate_c translate.c)
target_link_libraries(translate_c PRIVATE Tolka::tolka)

foreach(name translate generate score embed transcribe)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE Tolka::cxx)
endforeach()
