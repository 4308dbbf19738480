cmake_minimum_required(VERSION 3.18)

# The library's version is 1.API_VERSION. The 1 stays, because the ABI only grows.
file(STRINGS include/tolka/tolka.h api_version REGEX "define TOLKA_API_VERSION")
string(REGEX MATCH "[0-9]+" api_version "${api_version}")
project(Tolka VERSION 1.${api_version} LANGUAGES C)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Embed)
if(Python_LIBRARIES MATCHES "\\.a$")
  message(FATAL_ERROR "${Python_EXECUTABLE} has no shared libpython. Name a Python that was "
                      "built with --enable-shared, with -DPython_EXECUTABLE=PATH.")
endif()

add_custom_command(
  OUTPUT bridge.c
  COMMAND Python::Interpreter "${PROJECT_SOURCE_DIR}/generate_bridge.py" bridge.c
  DEPENDS generate_bridge.py include/tolka/tolka.h src/bridge.h src/bridge.py
  VERBATIM)

add_library(tolka SHARED src/api.c src/error.c src/result.c src/runtime.c bridge.c)
target_compile_definitions(tolka PRIVATE "TOLKA_DEFAULT_PYTHON=\"${Python_EXECUTABLE}\"")
target_include_directories(
  tolka
  PRIVATE src
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(tolka PRIVATE Python::Python Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(
  tolka PROPERTIES C_STANDARD 11 VERSION ${PROJECT_VERSION} SOVERSION 1
                   INSTALL_RPATH_USE_LINK_PATH ON)
if(APPLE)
  target_link_options(tolka PRIVATE "LINKER:-exported_symbol,_tolka_*")
else()
  # Python cannot start twice, so dlclose must leave the library in place.
  target_link_options(tolka PRIVATE "LINKER:-z,nodelete" "LINKER:-Bsymbolic"
                      "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")
endif()

add_library(cxx INTERFACE)
target_compile_features(cxx INTERFACE cxx_std_17)
target_link_libraries(cxx INTERFACE tolka Threads::Threads)

add_library(Tolka::tolka ALIAS tolka)
add_library(Tolka::cxx ALIAS cxx)

set(package "${CMAKE_INSTALL_LIBDIR}/cmake/Tolka")
write_basic_package_version_file(TolkaConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS tolka cxx EXPORT TolkaTargets)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT TolkaTargets NAMESPACE Tolka:: DESTINATION "${package}")
install(FILES cmake/TolkaConfig.cmake "${PROJECT_BINARY_DIR}/TolkaConfigVersion.cmake"
        DESTINATION "${package}")
