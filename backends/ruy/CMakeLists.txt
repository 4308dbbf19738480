cmake_minimum_required(VERSION 3.18)
project(tolka_ruy C CXX)

find_package(Threads REQUIRED)
list(PREPEND CMAKE_PREFIX_PATH "$ENV{RUY_ROOT}")
find_package(ruy CONFIG)
if(NOT ruy_FOUND)
  message(FATAL_ERROR
    "Ruy was not found. Build and install https://github.com/google/ruy with "
    "-DCMAKE_POSITION_INDEPENDENT_CODE=ON, and set RUY_ROOT to its prefix.")
endif()

add_library(products MODULE products.cc)
target_compile_features(products PRIVATE cxx_std_17)
target_include_directories(products PRIVATE ${TOLKA_INCLUDE_DIRS})
target_link_libraries(products PRIVATE ruy::ruy Threads::Threads)
set_target_properties(products PROPERTIES CXX_VISIBILITY_PRESET hidden SUFFIX .so)
