add_executable(behaviour behaviour.cpp)
target_link_libraries(behaviour PRIVATE Tolka::cxx)

add_executable(late_loading late_loading.c)
target_link_libraries(late_loading PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(late_loading PRIVATE "LIBRARY=\"$<TARGET_FILE:Tolka::tolka>\"")
